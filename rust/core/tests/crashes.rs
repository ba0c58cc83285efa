//! Fails each change to the disk in turn, on a disk that tells written from synced, then cuts the power.

use bytemuck::Zeroable;
use shardfeed_core::{
    Result,
    format::{DType, Field, Index, Origin},
    store::LocalStorage,
    store::Store,
    write::{Claim, Contents, Disk, DiskFile, ShardWriter},
};
use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    sync::{Arc, Mutex},
};

/// A file's bytes, and how many of them are synced.
type Inode = Arc<Mutex<(Vec<u8>, usize)>>;

#[derive(Default)]
struct State {
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    /// Changes to the folder since its last sync. Any of them may or may not survive.
    unsynced: Vec<Vec<(String, Option<Inode>)>>,
    operations: usize,
    failing: std::ops::Range<usize>,
}

#[derive(Clone, Default)]
struct FakeDisk(Arc<Mutex<State>>);

struct FakeFile(FakeDisk, Inode);

fn name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().into()
}

fn apply(names: &mut BTreeMap<String, Inode>, change: &[(String, Option<Inode>)]) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), inode.clone()),
            None => names.remove(name),
        };
    }
}

impl FakeDisk {
    fn operate(&self) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        state.operations += 1;
        if state.failing.contains(&state.operations) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn change(&self, change: Vec<(String, Option<Inode>)>) -> io::Result<()> {
        self.operate()?;
        let mut state = self.0.lock().unwrap();
        apply(&mut state.names, &change);
        state.unsynced.push(change);
        Ok(())
    }

    /// The rows that open after a power cut in which the unsynced folder changes picked by `survivors` survive.
    fn rows_after_power_cut(&self, survivors: u32) -> Option<u64> {
        let (state, folder) = (self.0.lock().unwrap(), tempfile::tempdir().unwrap());
        let mut names = state.synced_names.clone();
        state
            .unsynced
            .iter()
            .enumerate()
            .filter(|(at, _)| survivors >> at & 1 == 1)
            .for_each(|(_, change)| apply(&mut names, change));
        for (name, inode) in &names {
            let (bytes, synced) = &*inode.lock().unwrap();
            fs::write(folder.path().join(name), &bytes[..*synced]).unwrap();
        }
        names.contains_key("manifest.json").then(|| {
            let store = Store::open(Arc::new(LocalStorage), folder.path()).expect("a manifest that is there opens");
            assert!((0..store.index().files.len()).all(|file| store.verify(file).is_empty()));
            store.manifest().rows
        })
    }

    fn outcomes(&self) -> Vec<Option<u64>> {
        let unsynced = self.0.lock().unwrap().unsynced.len();
        (0..1 << unsynced).map(|survivors| self.rows_after_power_cut(survivors)).collect()
    }
}

impl Disk for FakeDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let inode = Inode::default();
        self.change(vec![(name(path), Some(inode.clone()))])?;
        Ok(Box::new(FakeFile(self.clone(), inode)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.0.lock().unwrap().names.get(&name(from)).cloned().ok_or(io::ErrorKind::NotFound)?;
        self.change(vec![(name(from), None), (name(to), Some(inode))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(vec![(name(path), None)])
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        self.operate()?;
        let mut state = self.0.lock().unwrap();
        (state.synced_names, state.unsynced) = (state.names.clone(), Vec::new());
        Ok(())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        self.operate()?;
        Ok(self.0.lock().unwrap().names.keys().cloned().collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.operate()?;
        Ok(self.0.lock().unwrap().names.contains_key(&name(path)))
    }
}

impl DiskFile for FakeFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.0.operate();
        self.1.lock().unwrap().0.extend(if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] });
        outcome
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.operate()?;
        let mut file = self.1.lock().unwrap();
        file.1 = file.0.len();
        Ok(())
    }
}

fn fields() -> Vec<Field> {
    let field = |name: &str, dtype| Field { name: name.into(), dtype, shape: Vec::new() };
    vec![field("x", DType::UInt8), field("text", DType::Str)]
}

fn shards(disk: &FakeDisk, rows: u64) -> Result<Index> {
    let mut writer = ShardWriter::new(Arc::new(disk.clone()), Path::new("data"), &fields())?;
    writer.write(0, &vec![rows as u8; rows as usize], &[])?;
    writer.write(1, &vec![b'a'; 2 * rows as usize], &vec![2; rows as usize])?;
    let mut index = writer.finish()?;
    index.origins.push(Origin { rows, ..Origin::zeroed() });
    Ok(index)
}

fn commit(claim: &Claim, index: Index) -> Result<()> {
    let json = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    let rows = index.origins.iter().map(|origin| origin.rows).sum();
    claim.commit(
        Contents { rows, fields: fields(), metadata: json("{}"), history: json("[]"), known_lengths: Vec::new() },
        index,
        &LocalStorage,
    )
}

fn claim(disk: &FakeDisk) -> Result<Claim> {
    Claim::new(Arc::new(disk.clone()), Path::new("data"))
}

/// Adds `rows` rows to `base`, and returns the new index.
fn write(disk: &FakeDisk, mut base: Index, rows: u64) -> Result<Index> {
    let claim = claim(disk)?;
    base.append(&shards(disk, rows)?);
    commit(&claim, base.clone())?;
    claim.release();
    Ok(base)
}

#[test]
fn the_old_dataset_or_the_new_one_survives_any_failure() {
    // A first write, an overwrite and an append; with one failure, or with all failing from some point on.
    for (old, append, new) in [(None, false, 5), (Some(3), false, 5), (Some(3), true, 8)] {
        for lasting in [1, 1000] {
            for failure in 1.. {
                let disk = FakeDisk::default();
                let base = old.map(|rows| write(&disk, Index::default(), rows).unwrap());
                disk.sync_folder(Path::new("data")).unwrap();
                let start = disk.0.lock().unwrap().operations + failure;
                disk.0.lock().unwrap().failing = start..start + lasting;
                let written = write(&disk, base.filter(|_| append).unwrap_or_default(), 5);
                for rows in disk.outcomes() {
                    assert!(rows == Some(new) || (rows == old && written.is_err()), "failure {failure} left {rows:?}");
                }
                if disk.0.lock().unwrap().operations < start {
                    assert!(written.is_ok() && failure > 15);
                    break;
                }
            }
        }
    }
}

#[test]
fn of_two_writers_without_locks_only_the_later_commits() {
    let disk = FakeDisk::default();
    let (first, first_rows) = (claim(&disk).unwrap(), shards(&disk, 3).unwrap());
    let (second, second_rows) = (claim(&disk).unwrap(), shards(&disk, 4).unwrap());
    assert!(commit(&first, first_rows).unwrap_err().to_string().contains("another writer"));
    first.sweep(&Default::default()).unwrap();
    commit(&second, second_rows).unwrap();
    assert!(disk.outcomes().iter().all(|&rows| rows == Some(4)));
}
