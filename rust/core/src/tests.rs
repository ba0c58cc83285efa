//! Runs whole pipelines through the seams: on files that are not local, and on an encoding that is not flat.
#![allow(unsafe_code)]

use crate::{
    Result,
    budget::{Budget, Destination, FieldGroup, Footprint, IoOptions, Machine},
    fetch::Counters,
    format::{Codec, DType, Field, Index, Origin},
    gather::{Buffer, Extras, FieldSource, Gatherer},
    order::{Order, Shuffle, Tail},
    pipeline::{Pipeline, Share, Status},
    store::{LocalStorage, Storage, StorageFile, Store},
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
    time::Duration,
};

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

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

const ROWS: u64 = 60;
const ROW: usize = 600;

fn values() -> Vec<u8> {
    (0..ROWS as usize * ROW).map(|at| (at % 7 + at / ROW) as u8).collect()
}

/// Three extents, of which the outer two have this `codec`.
fn write(folder: &Path, values: &[u8], codec: Option<Codec>) {
    let fields = vec![Field { name: "x".into(), dtype: DType::UInt8, shape: vec![Some(ROW as u64)] }];
    let mut index = Index::default();
    for (part, codec) in values.chunks(values.len() / 3).zip([codec, None, codec]) {
        let mut writer = ShardWriter::new(Arc::new(RealDisk), folder, &fields).unwrap();
        codec.into_iter().for_each(|codec| writer.compress(0, codec).unwrap());
        writer.write(0, part, &[]).unwrap();
        index.append(&writer.finish().unwrap());
    }
    index.origins.push(Origin { rows: ROWS, ..Origin::zeroed() });
    let json = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    let contents =
        Contents { rows: ROWS, fields, metadata: json("{}"), history: json("[]"), known_lengths: Vec::new() };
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
    let budget = Budget::new(
        &gatherer,
        &order,
        IoOptions::default(),
        (machine, &Default::default()),
        &footprint,
        Destination::default(),
    )
    .unwrap();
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
    for (codec, local) in [(None, true), (None, false), (Some(Codec::Zstd), true), (Some(Codec::Lz4), false)] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &values, codec);
        let storage = if local { Arc::new(LocalStorage) } else { in_memory(folder.path()) };
        let open = || Store::open(storage.clone(), folder.path()).unwrap();
        assert_eq!((open().logical_bytes(0), open().stored_bytes(0) < 18_000), (36_000, codec.is_some()));
        assert!((0..3).all(|file| open().verify(file).is_empty()));
        for verify in [false, true] {
            assert_eq!(epoch(open(), &[], verify).unwrap(), whole);
            assert_eq!(epoch(open(), &cut, verify).unwrap(), some);
        }
    }
}

#[test]
fn a_batch_costs_what_all_its_passes_write() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &values(), None);
    let store = Arc::new(Store::open(Arc::new(LocalStorage), folder.path()).unwrap());
    let crop = AxisCut { source: 1, moves: vec![Move::CenterCrop { size: 2, short: Short::Refuse }] };
    let cut = Stage::Cut(Cut { axes: vec![AxisCut { source: 0, moves: Vec::new() }, crop], fill: vec![0] }.into());
    let cast = Stage::Cast(DType::Float32);
    for (stages, cost) in [([cut.clone(), cast.clone()], 3 * 8), ([cast, cut], 3 * (2400 + 8))] {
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
