//! Edits a small dataset, mends its checksums as a forger would, and reads all of it. The fuzzer and a test share this.

use bytemuck::Zeroable;
use shardfeed_core::{
    Error, Result,
    format::{self, Field, Index, Origin},
    gather::{Buffer, Extras, FieldSource, Gatherer},
    image::{Form, encode_png},
    store::{LocalStorage, Store},
    transform::{Presentation, Transform},
    view::IndexMap,
    write::{Claim, Contents, RealDisk, ShardWriter},
};
use std::{
    fs,
    path::Path,
    sync::{Arc, LazyLock},
};

const FIELDS: &str = r#"[{"name": "x", "dtype": "float32", "shape": [2]}, {"name": "s", "dtype": "str", "shape": []},
    {"name": "r", "dtype": "int16", "shape": [null, 2, null]}, {"name": "i", "dtype": "uint8", "shape": [null, null]}]"#;

/// The manifest, the index and the shard: each one's name and bytes.
static FILES: LazyLock<[(String, Vec<u8>); 3]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let fields: Vec<_> = serde_json::from_str(FIELDS).unwrap();
    let mut writer = ShardWriter::new(Arc::new(RealDisk), folder.path(), &fields).unwrap();
    writer.write(0, &[1; 24], &[]).unwrap();
    writer.write(1, b"abcde", &[2, 0, 3]).unwrap();
    writer.write(2, &[2; 28], &[1, 1, 2, 3, 0, 4]).unwrap();
    let file = encode_png(&[3; 6], Form::new(&fields[3], 2, 3)).unwrap();
    writer.write_images(3, &file.repeat(3), &[file.len() as u64; 3], &[2, 3].repeat(3)).unwrap();
    let mut index = writer.finish().unwrap();
    index.origins.push(Origin { rows: 3, ..Origin::zeroed() });
    let json = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    let contents = Contents { rows: 3, fields, metadata: json("{}"), history: json("[]"), known_lengths: Vec::new() };
    Claim::new(Arc::new(RealDisk), folder.path()).unwrap().commit(contents, index, &LocalStorage).unwrap();
    [".json", ".index", ".shard"].map(|ending| {
        let mut names =
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let name = names.find(|name| name.ends_with(ending)).unwrap();
        (name.clone(), fs::read(folder.path().join(name)).unwrap())
    })
});

/// `target` picks the file. Each four bytes of `edits` are a place, a kind of edit and a value. Returns whether
/// everything could be read.
pub fn edit_and_read(target: u8, edits: &[u8]) -> bool {
    let [mut manifest, mut index, mut shard] = FILES.clone().map(|(_, bytes)| bytes);
    let bytes = [&mut manifest, &mut index, &mut shard].into_iter().nth(usize::from(target % 3)).unwrap();
    for &[low, high, kind, value] in edits.as_chunks().0 {
        let mut at = usize::from(u16::from_le_bytes([low, high]));
        if target % 3 == 2 {
            at = at % 4 * 4096 + at / 4 % 320; // between the extents there is only padding
        }
        at %= bytes.len();
        match kind % 8 {
            0 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = value),
            1 if target.is_multiple_of(3) => {
                drop(bytes.splice(at..at, vec![b'0' + value % 10; usize::from(value / 10)]))
            }
            _ => bytes[at] = value,
        }
    }
    if let (2, Some(mut decoded)) = (target % 3, Index::decode(&index)) {
        for extent in &mut decoded.extents[1..] {
            let table = extent.row_table(extent.field.min(2) as usize);
            extent.table_crc = format::crc(&shard[table.start as usize..table.end as usize]);
        }
        index = decoded.encode();
    }
    let text = String::from_utf8_lossy(&manifest[22..])
        .replace(&format::crc(&FILES[1].1).to_string(), &format::crc(&index).to_string());
    let manifest = format!("{{\"crc32c\": \"{:08x}\",{text}", format::crc(text.as_bytes()));
    let folder = tempfile::tempdir().unwrap();
    for ((name, _), bytes) in FILES.iter().zip([manifest.as_bytes(), &index, &shard]) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let outcome = read_all(folder.path(), &[false, true]);
    assert!(!matches!(outcome, Err(Error::Bug(_))), "{outcome:?}");
    outcome.is_ok()
}

/// Reads each field once for each of these values of `verify`.
pub fn read_all(folder: &Path, verifies: &[bool]) -> Result<()> {
    let store = Arc::new(Store::open(Arc::new(LocalStorage), folder)?);
    let rows = store.manifest().rows;
    (0..store.index().files.len()).for_each(|file| drop(store.verify(file)));
    for field in 0..store.manifest().fields.len() {
        store.image_sizes(field)?;
        (0..rows.min(8)).try_for_each(|row| store.image_file(field, row).map(drop))?;
    }
    let indices: Vec<u64> = (0..rows.min(8)).collect();
    indices.iter().try_for_each(|&row| store.origin(row).map(drop))?;
    for (column, field) in store.manifest().fields.iter().enumerate() {
        let source = FieldSource {
            store: store.clone(),
            column,
            first_row: 0,
            rows: 1,
            packed: None,
            transform: unchanged(field)?.into(),
        };
        for &verify in verifies {
            let map = Arc::new(IndexMap::rows(rows));
            read(&Gatherer::new(map, vec![vec![source.clone()]], &Extras::default(), verify)?, &indices)?;
        }
    }
    Ok(())
}

fn unchanged(field: &Field) -> Result<Transform> {
    let varying = (1..).zip(field.axes()).filter(|(_, axis)| axis.is_none()).map(|(at, _)| at).collect();
    Transform::new(field.dtype, &[], Presentation { varying, hidden: vec![0], pad: vec![0; field.dtype.size()] })
}

#[allow(unsafe_code)]
fn read(gatherer: &Gatherer, indices: &[u64]) -> Result<()> {
    let layout = gatherer.layout(indices)?;
    if layout.sizes().any(|size| size >= 1 << 20) {
        return Ok(());
    }
    let mut memory: Vec<Vec<u8>> = layout.sizes().map(|size| vec![0; size]).collect();
    let buffers = memory.iter_mut().map(|bytes| Buffer { start: bytes.as_mut_ptr(), len: bytes.len() }).collect();
    // SAFETY: each buffer is a vector of its own, which outlives the call.
    unsafe { gatherer.read(indices.to_vec(), buffers) }
}
