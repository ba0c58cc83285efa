//! Runs whole pipelines through the seams: on files that are not local, and on an encoding that is not flat.
#![allow(unsafe_code)]

use crate::{
    Error, Result,
    budget::{Budget, Destination, FieldGroup, Footprint, IoOptions, Machine},
    fetch::Counters,
    format::{DType, Field, Index, Origin},
    gather::{Buffer, Extras, FieldSource, Gatherer},
    order::{Order, Shuffle, Tail},
    pipeline::{Pipeline, Share, Status},
    store::{Block, Encoding, LocalStorage, Storage, StorageFile, Store},
    transform::{Presentation, Stage, Transform},
    view::{AxisCut, Cut, IndexMap, Move, Run, Short},
    write::{Claim, Contents, RealDisk, ShardWriter},
};
use bytemuck::Zeroable;
use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

/// Each of so many stored bytes stands for two logical ones. Its blocks do not end where rows do.
pub struct Doubled(pub u64);

impl Doubled {
    pub const NUMBER: u32 = u32::MAX;
    const BLOCK: u64 = 7;
    const NO_VALUE: u8 = 255;
}

impl Encoding for Doubled {
    fn logical_bytes(&self) -> u64 {
        2 * self.0
    }

    fn block_at(&self, offset: u64) -> Block {
        let start = offset / 2 / Self::BLOCK * Self::BLOCK;
        let end = self.0.min(start + Self::BLOCK);
        Block { logical: 2 * start..2 * end, stored: start..end }
    }

    fn decode(&self, stored: &[u8], logical: &mut [u8]) -> bool {
        logical.chunks_mut(2).zip(stored).for_each(|(pair, &byte)| pair.fill(byte));
        !stored.contains(&Self::NO_VALUE)
    }
}

struct InMemory(HashMap<PathBuf, Arc<[u8]>>);

impl Storage for InMemory {
    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn StorageFile>> {
        Ok(Box::new(self.0.get(path).ok_or(io::ErrorKind::NotFound)?.clone()))
    }
}

impl StorageFile for Arc<[u8]> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn modified(&self) -> io::Result<SystemTime> {
        Ok(SystemTime::UNIX_EPOCH)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

const ROWS: u64 = 60;
const ROW: usize = 6;

fn values() -> Vec<u8> {
    (0..ROWS as usize * ROW).map(|at| (at / 2) as u8).collect()
}

/// Three extents, of which the outer two have this `encoding`.
fn write(folder: &Path, values: &[u8], encoding: u32) {
    let field = |width: usize| Field { name: "x".into(), dtype: DType::UInt8, shape: vec![Some(width as u64)] };
    let mut index = Index::default();
    for (part, encoding) in values.chunks(values.len() / 3).zip([encoding, 0, encoding]) {
        let step = if encoding == Doubled::NUMBER { 2 } else { 1 };
        let mut writer = ShardWriter::new(Arc::new(RealDisk), folder, &[field(ROW / step)]).unwrap();
        writer.write(0, &part.iter().copied().step_by(step).collect::<Vec<_>>(), &[]).unwrap();
        let mut piece = writer.finish().unwrap();
        piece.extents[0].encoding = encoding;
        index.append(&piece);
    }
    index.origins.push(Origin { rows: ROWS, ..Origin::zeroed() });
    let json = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    let contents = Contents {
        rows: ROWS,
        fields: vec![field(ROW)],
        metadata: json("{}"),
        history: json("[]"),
        known_lengths: Vec::new(),
    };
    Claim::new(Arc::new(RealDisk), folder).unwrap().commit(contents, index, &LocalStorage).unwrap();
}

/// Takes the files away from the folder.
fn in_memory(folder: &Path) -> Arc<dyn Storage> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.map(|path| (path.clone(), fs::read(path).unwrap().into())).collect();
    fs::remove_dir_all(folder).unwrap();
    Arc::new(InMemory(files))
}

/// A shuffled epoch of samples that are two rows each, put back in order.
fn epoch(store: Store, stages: &[Stage], verify: bool) -> Result<Vec<Vec<u8>>> {
    let (samples, batch) = (ROWS - 1, 8);
    let transform = Transform::new(DType::UInt8, stages, Presentation { pad: vec![0], ..Default::default() })?.into();
    let source = FieldSource { store: store.into(), column: 0, first_row: 0, rows: 2, packed: None, transform };
    let extras = &Extras { index: true, ..Extras::default() };
    let gatherer = Arc::new(Gatherer::new(IndexMap::rows(samples).into(), vec![vec![source]], extras, verify)?);
    let order = Order {
        samples,
        epoch_size: samples,
        seed: 1,
        shuffle: Shuffle::Samples,
        batch,
        tail: Tail::Even,
        rank: 0,
        ranks: 1,
    };
    let machine = Machine { cores: 2, ranks: 1, available: 1e9, claimed: 0.0 };
    let groups = vec![FieldGroup { fields: vec![0], bytes: 1e3, unshared: 1e3 }];
    // So large that each load is one sample, and has only that sample's blocks.
    let footprint = Footprint { groups, sample_bytes: vec![4e6], is_scattered: false, is_dense: true };
    let budget =
        Budget::new(&gatherer, &order, IoOptions::default(), machine, &footprint, Destination::default()).unwrap();
    let counters = Arc::new(Counters::default());
    let mut pipeline =
        Pipeline::start(gatherer, order, 0, Vec::new(), Share::WHOLE, budget.settings, counters.clone())?;

    let mut found = vec![Vec::new(); samples as usize];
    for _ in 0..samples.div_ceil(batch) {
        let next = pipeline.next_batch()?.unwrap();
        let (count, mut memory) =
            (next.layout.samples, next.layout.sizes().map(|size| vec![0; size]).collect::<Vec<_>>());
        let buffers = memory.iter_mut().map(|bytes| Buffer { start: bytes.as_mut_ptr(), len: bytes.len() }).collect();
        // SAFETY: `memory` is left alone until the batch is done.
        unsafe { pipeline.submit(next, buffers)? };
        let Status::Done(outcome) = pipeline.wait(Duration::from_secs(60)) else { panic!("the batch never came") };
        outcome?;
        for (sample, index) in memory[0].chunks(memory[0].len() / count).zip(memory[1].as_chunks().0) {
            found[u64::from_le_bytes(*index) as usize] = sample.to_vec();
        }
    }
    assert_eq!(counters.late_reads.load(Relaxed), 0);
    Ok(found)
}

#[test]
fn neither_storage_nor_encoding_changes_a_sample() {
    let values = values();
    let whole: Vec<&[u8]> = values.windows(2 * ROW).step_by(ROW).collect();
    let some: Vec<Vec<u8>> = whole.iter().map(|rows| vec![rows[5], rows[1], rows[ROW + 5], rows[ROW + 1]]).collect();
    let take = Move::Take(vec![Run { start: Some(5), len: 2, step: -4 }]);
    let cut = Cut {
        axes: vec![AxisCut { source: 0, moves: Vec::new() }, AxisCut { source: 1, moves: vec![take] }],
        fill: vec![0],
    };
    let cut = [Stage::Cut(cut.into())];
    for (encoding, local) in [(0, true), (0, false), (Doubled::NUMBER, true), (Doubled::NUMBER, false)] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &values, encoding);
        let storage = if local { Arc::new(LocalStorage) } else { in_memory(folder.path()) };
        let open = || Store::open(storage.clone(), folder.path()).unwrap();
        assert_eq!((open().logical_bytes(0), open().stored_bytes(0)), (360, if encoding == 0 { 360 } else { 240 }));
        assert!((0..3).all(|file| open().verify(file).is_empty()));
        for verify in [false, true] {
            assert_eq!(epoch(open(), &[], verify).unwrap(), whole);
            assert_eq!(epoch(open(), &cut, verify).unwrap(), some);
        }
    }
}

#[test]
fn a_block_that_does_not_decode_is_damage() {
    let (folder, mut values) = (tempfile::tempdir().unwrap(), values());
    values[300..302].fill(Doubled::NO_VALUE);
    write(folder.path(), &values, Doubled::NUMBER);
    let outcome = epoch(Store::open(Arc::new(LocalStorage), folder.path()).unwrap(), &[], false);
    assert!(matches!(outcome, Err(Error::Corrupt(text)) if text.contains("cannot be decoded in samples 40 to 59")));
}

#[test]
fn a_batch_costs_what_all_its_passes_write() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &values(), 0);
    let store = Arc::new(Store::open(Arc::new(LocalStorage), folder.path()).unwrap());
    let crop = AxisCut { source: 1, moves: vec![Move::CenterCrop { size: 2, short: Short::Refuse }] };
    let cut = Stage::Cut(Cut { axes: vec![AxisCut { source: 0, moves: Vec::new() }, crop], fill: vec![0] }.into());
    let cast = Stage::Cast(DType::Float32);
    for (stages, cost) in [([cut.clone(), cast.clone()], 3 * 8), ([cast, cut], 3 * (24 + 8))] {
        let transform = Transform::new(DType::UInt8, &stages, Presentation { pad: vec![0; 4], ..Default::default() });
        let source = FieldSource {
            packed: None,
            store: store.clone(),
            column: 0,
            first_row: 0,
            rows: 1,
            transform: transform.unwrap().into(),
        };
        let gatherer =
            Gatherer::new(IndexMap::rows(ROWS).into(), vec![vec![source]], &Extras::default(), false).unwrap();
        let layout = gatherer.layout(&[4, 0, 9]).unwrap();
        assert_eq!((layout.cost, layout.shapes().collect::<Vec<_>>()), (cost, vec![vec![3, 1, 2]]));
    }
}
