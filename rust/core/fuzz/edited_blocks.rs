//! Edits a dataset of compressed blocks and linked chunks, mends its checksums, and reads all of it.

use super::exercise::read_all;
use bytemuck::{Zeroable, bytes_of_mut};
use shardfeed_core::{
    Error,
    format::{self, BlockEntry, Codec, Extent, Field, Index, Origin},
    store::LocalStorage,
    write::{Chunks, Claim, Contents, LinkedArray, RealDisk, ShardWriter, link},
};
use std::{
    fs,
    sync::{Arc, LazyLock},
};
use tempfile::TempDir;

const ROWS: u64 = 5;
const FIELDS: &str = r#"[{"name": "z", "dtype": "float32", "shape": [999]}, {"name": "l", "dtype": "int16", "shape": [70001]},
    {"name": "r", "dtype": "int64", "shape": [null]}, {"name": "c", "dtype": "uint16", "shape": [50]}]"#;

/// The folder is used again, since a linked file is known by its time.
struct Original {
    folder: TempDir,
    index: Index,
    shard: Vec<u8>,
}

fn fields() -> Vec<Field> {
    serde_json::from_str(FIELDS).unwrap()
}

fn values(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at / 6000 + at % 2) as u8).collect()
}

/// Three chunks of two rows, with every filter but the shuffle alone.
fn chunks() -> (Vec<u8>, Chunks) {
    let mut zlib = vec![0; 300];
    let len = libdeflater::Compressor::default().zlib_compress(&values(200), &mut zlib).unwrap();
    let entry = |offset, bytes, filters| BlockEntry { offset, bytes, filters };
    let table = vec![entry(200, len as u32, 3), entry(0, 200, 0), entry(200, len as u32, 2)];
    ([values(200), zlib].concat(), Chunks { table, bytes: 200, element: 2 })
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = ShardWriter::new(Arc::new(RealDisk), folder.path(), &fields()[..3]).unwrap();
    (0..3).for_each(|field| writer.compress(field, [Codec::Zstd, Codec::Lz4][field % 2]).unwrap());
    writer.write(0, &values(5 * 4 * 999), &[]).unwrap();
    writer.write(1, &values(5 * 2 * 70_001), &[]).unwrap();
    writer.write(2, &values(8 * 5003), &[3000, 0, 1, 2000, 2]).unwrap();
    let mut index = writer.finish().unwrap();
    let shard = fs::read(folder.path().join(format::shard_name(&index.files[0].id))).unwrap();
    let ((file, chunks), path) = (chunks(), folder.path().join("linked"));
    fs::write(&path, file).unwrap();
    let array = LinkedArray { field: 3, offset: 0, bytes: 500, chunks: Some(chunks) };
    index.append(&link(&path, b"linked", ROWS, vec![array]).unwrap());
    index.origins.push(Origin { rows: ROWS, ..Origin::zeroed() });
    Original { folder, index, shard }
});

/// Each four bytes of `edits` are an extent, a place, a kind of edit and a value. Returns whether all could be read.
pub fn edit_and_read(target: u8, edits: &[u8]) -> bool {
    let (Original { folder, index: original, shard }, fields) = (&*ORIGINAL, fields());
    let (mut index, mut shard) = (original.clone(), shard.clone());
    for &[which, place, kind, value] in edits.as_chunks().0 {
        let (number, part) = (usize::from(which % 4), (target.wrapping_add(which / 128)) % 3);
        let extent = &original.extents[number];
        let (table, is_linked) = (extent.block_table(&fields[number]), extent.encoding == Extent::CHUNKS);
        let bytes = match part {
            0 => bytes_of_mut(&mut index.extents[number].blocks),
            _ if is_linked => &mut index.heap[table.start as usize..table.end as usize],
            1 => &mut shard[table.start as usize..table.end as usize],
            _ => &mut shard[extent.offset as usize..][..extent.stored_bytes as usize],
        };
        let at = (usize::from(which / 4 % 32) << 8 | usize::from(place)) % bytes.len();
        match kind % 4 {
            0 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = value),
            1 => bytes[at] = bytes[at].wrapping_add(value % 5).wrapping_sub(2),
            _ => bytes[at] = value,
        }
    }
    if index.check(&fields, ROWS).is_err() {
        return false;
    }
    for (extent, field) in index.extents.iter_mut().zip(&fields) {
        let (table, holder) = (extent.block_table(field), if extent.stride == 0 { &index.heap } else { &shard });
        extent.blocks.table_crc = format::crc(&holder[table.start as usize..table.end as usize]);
    }
    fs::write(folder.path().join(format::shard_name(&index.files[0].id)), shard).unwrap();
    let json = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    let contents =
        Contents { rows: ROWS, fields, metadata: json("{}"), history: json("[]"), known_lengths: Vec::new() };
    Claim::new(Arc::new(RealDisk), folder.path()).unwrap().commit(contents, index, &LocalStorage).unwrap();
    let outcome = read_all(folder.path(), &[false]);
    assert!(!matches!(outcome, Err(Error::Bug(_))), "{outcome:?}");
    outcome.is_ok()
}
