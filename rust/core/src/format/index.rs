//! The binary index. A writer describes the rows that it wrote as a small index of its own, and a commit joins those.

use super::{BlockEntry, Blocks, Extent, Field, Id, TRAILER, crc, crc_join};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

const MAGIC: &[u8; 8] = b"SFINDEX1";

/// An [`Extent`] as its two parts, which lie apart in the file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record([u64; 11], Blocks);

/// The record of a shard, or of a linked file.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FileEntry {
    /// [`Self::SHARD`] or [`Self::LINKED`].
    pub kind: u32,
    /// The checksum of a whole shard, or of a linked file's two ends.
    pub crc: u32,
    /// The number of bytes in the file.
    pub size: u64,
    /// A shard's id, or a linked file's modification time in nanoseconds.
    pub id: Id,
    /// Where a linked file's path starts on the heap.
    pub name: u64,
    /// The length of that path.
    pub name_len: u64,
}

impl FileEntry {
    /// The kind of a file that a writer made.
    pub const SHARD: u32 = 0;
    /// The kind of a file of the user's, which stays where it is.
    pub const LINKED: u32 = 1;

    /// Whether this is a file of the user's.
    pub fn is_linked(&self) -> bool {
        self.kind == Self::LINKED
    }
}

/// Where some consecutive samples came from.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    /// The number of samples.
    pub rows: u64,
    /// The first one's row in its source.
    pub start: u64,
    /// Where the source's name starts on the heap.
    pub name: u64,
    /// The length of that name.
    pub name_len: u32,
    /// Whether the samples are known by a file, a row or a key.
    pub kind: u32,
}

/// The tables that say where every row lies.
#[derive(Clone, Debug, Default)]
pub struct Index {
    /// The shards and the linked files.
    pub files: Vec<FileEntry>,
    /// Sorted by field, and within a field in the order of the rows.
    pub extents: Vec<Extent>,
    /// The origins, in the order in which the samples were converted.
    pub origins: Vec<Origin>,
    /// The names that the other tables refer to, and the block tables of linked chunks.
    pub heap: Vec<u8>,
}

/// Splits `count` records off the front of `bytes`.
fn take<T: Pod>(bytes: &mut &[u8], count: u64) -> Option<Vec<T>> {
    let table = bytes.split_off(..usize::try_from(count).ok()?.checked_mul(size_of::<T>())?)?;
    Some(bytemuck::pod_collect_to_vec(table))
}

impl Index {
    /// The bytes of the index's file.
    pub fn encode(&self) -> Vec<u8> {
        use bytemuck::cast_slice as raw;
        let counts = [self.files.len(), self.extents.len(), self.origins.len(), self.heap.len()].map(|n| n as u64);
        let extents: Vec<_> = self.extents.iter().map(|extent| bytemuck::cast::<_, Record>(*extent).0).collect();
        let blocks: Vec<_> = self.extents.iter().filter(|each| each.has_blocks()).map(|each| each.blocks).collect();
        [MAGIC, raw(&counts), raw(&self.files), raw(&extents), raw(&self.origins), &self.heap, raw(&blocks)].concat()
    }

    /// Reads the tables. Call [`Self::check`] before trusting what they say.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(MAGIC)?;
        let counts: Vec<u64> = take(rest, 4)?;
        let extent = |record| bytemuck::cast(Record(record, Blocks::zeroed()));
        let mut index = Self {
            files: take(rest, counts[0])?,
            extents: take(rest, counts[1])?.into_iter().map(extent).collect(),
            origins: take(rest, counts[2])?,
            heap: take(rest, counts[3])?,
        };
        for extent in index.extents.iter_mut().filter(|extent| extent.has_blocks()) {
            extent.blocks = take(rest, 1)?[0];
        }
        rest.is_empty().then_some(index)
    }

    /// Checks that this describes exactly `rows` rows of `fields`, with every offset in bounds.
    pub fn check(&self, fields: &[Field], rows: u64) -> Result<(), String> {
        let in_heap = |name: u64, len: u64| name.checked_add(len).is_some_and(|end| end <= self.heap.len() as u64);
        for (number, file) in self.files.iter().enumerate() {
            let least = if file.is_linked() { 1 } else { TRAILER as u64 };
            if file.kind > FileEntry::LINKED
                || !(least..1 << 60).contains(&file.size)
                || !in_heap(file.name, file.name_len)
            {
                return Err(format!("file record {number} is impossible"));
            }
        }
        let mut totals = vec![(0u64, 0u64); fields.len()];
        for (number, extent) in self.extents.iter().enumerate() {
            let fault = match (fields.get(extent.field as usize), self.files.get(extent.file as usize)) {
                (Some(field), Some(file)) => extent.fault(field, file, self.heap.len() as u64),
                _ => Some("names a field or file that does not exist"),
            };
            if let Some(fault) = fault {
                return Err(format!("extent {number} {fault}"));
            }
            let (rows, bytes) = &mut totals[extent.field as usize];
            *rows = rows.saturating_add(extent.rows);
            *bytes = bytes.saturating_add(extent.stored_bytes.max(extent.logical_bytes()));
        }
        if !self.extents.is_sorted_by_key(|extent| extent.field) {
            return Err("its extents are out of order".into());
        }
        if let Some(field) = totals.iter().position(|&total| total.0 != rows || total.1 > 1 << 62) {
            return Err(format!("field {:?} has {} rows, not {rows}", fields[field].name, totals[field].0));
        }
        let covered = self.origins.iter().fold(0u64, |sum, origin| sum.saturating_add(origin.rows));
        let sound = |origin: &Origin| in_heap(origin.name, origin.name_len.into()) && origin.start <= super::MAX_ROWS;
        if covered != rows || !self.origins.iter().all(sound) {
            return Err("its origins do not describe its samples".into());
        }
        Ok(())
    }

    /// Adds the rows of `other` after these. Sort the extents by field, stably, after the last call.
    pub fn append(&mut self, other: &Self) {
        let (files, heap) = (self.files.len() as u32, self.heap.len() as u64);
        let moved = |file: &FileEntry| FileEntry { name: if file.is_linked() { file.name + heap } else { 0 }, ..*file };
        self.files.extend(other.files.iter().map(moved));
        self.extents.extend(other.extents.iter().map(|extent| {
            let table = extent.blocks.table + if extent.encoding == Extent::CHUNKS { heap } else { 0 };
            Extent { file: extent.file + files, blocks: Blocks { table, ..extent.blocks }, ..*extent }
        }));
        self.origins.extend(other.origins.iter().map(|origin| Origin { name: origin.name + heap, ..*origin }));
        self.heap.extend(&other.heap);
    }

    /// Puts a name on the heap and returns its offset.
    pub fn intern(&mut self, name: &[u8]) -> u64 {
        self.heap.extend(name);
        (self.heap.len() - name.len()) as u64
    }

    /// A name on the heap.
    pub fn name(&self, offset: u64, len: u64) -> &[u8] {
        &self.heap[offset as usize..][..len as usize]
    }

    /// The block table of an extent of linked chunks. It is not checked.
    pub fn chunks(&self, extent: &Extent, field: &Field) -> Vec<BlockEntry> {
        let Range { start, end } = extent.block_table(field);
        bytemuck::pod_collect_to_vec(self.name(start, end - start))
    }

    /// The positions of the shards that no extent lies in. They hold the arrays that are not per sample.
    pub fn array_shards(&self) -> Vec<usize> {
        let mut unused: Vec<bool> = self.files.iter().map(|file| !file.is_linked()).collect();
        self.extents.iter().for_each(|extent| unused[extent.file as usize] = false);
        (0..unused.len()).filter(|&number| unused[number]).collect()
    }

    /// The positions of a field's extents.
    pub fn extents_of(&self, field: usize) -> Range<usize> {
        let before = |field: usize| self.extents.partition_point(|extent| (extent.field as usize) < field);
        before(field)..before(field + 1)
    }

    /// The extents that hold exactly these rows of a field, if extents start and end there.
    pub fn extents_for(&self, field: usize, rows: Range<u64>) -> Option<&[Extent]> {
        let extents = &self.extents[self.extents_of(field)];
        let count_before = |row: u64| {
            let (mut count, mut end) = (0, 0);
            while end < row {
                end += extents.get(count)?.rows;
                count += 1;
            }
            (end == row).then_some(count)
        };
        extents.get(count_before(rows.start)?..count_before(rows.end)?)
    }

    /// The digests of a field's first `rows` rows, if an extent ends there. An append leaves them as they were.
    pub fn digests(&self, field: usize, rows: u64) -> Option<Digests> {
        let chain = |sum: u32, words: [u64; 3]| crc_join(sum, crc(bytemuck::cast_slice(&words)), 24);
        let mut sums = Digests::default();
        for extent in self.extents_for(field, 0..rows)? {
            if extent.stride == 0 {
                sums.values = crc(bytemuck::cast_slice(&[sums.values, extent.values_crc]));
                sums.links =
                    chain(sums.links, [extent.offset, extent.stored_bytes, self.files[extent.file as usize].size]);
                continue;
            }
            sums.values = crc_join(sums.values, extent.values_crc, extent.logical_bytes());
            if extent.table_crc != 0 {
                sums.tables = chain(sums.tables, [extent.table_crc.into(), extent.rows, extent.logical_bytes()]);
            }
        }
        Some(sums)
    }
}

/// What the index alone tells of some rows of a field.
#[derive(Clone, Copy, Debug, Default)]
pub struct Digests {
    /// The checksum of the values, as the manifest has it.
    pub values: u32,
    /// Tells apart the arrays of a linked file. It is 0 if nothing is linked.
    pub links: u32,
    /// The checksum of the row tables. Unlike the others, it changes with the shard size.
    pub tables: u32,
}
