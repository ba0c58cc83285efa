//! Shares out a cache's room. Each grant is a folder named `<dataset>-<shard>-<bytes>`, and nothing else records it.
//!
//! So no count can go wrong in a crash, and removing any folder frees its room.

use super::pages::{PAGE, Pages};
use crate::runtime::PerProcess;
use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

/// A cache that had no room is not looked at again for so long.
const FULL: Duration = Duration::from_secs(60);
/// How long another process may take to make a grant.
const LOCK_WAIT: Duration = Duration::from_secs(5);

pub struct Grants {
    folder: PathBuf,
    dataset: String,
    size: u64,
    /// The bytes of this dataset's grants, by shard.
    known: PerProcess<Mutex<HashMap<String, u64>>>,
    /// When there was last no room. Its lock lets one thread at a time look at the folder.
    refused: PerProcess<Mutex<Option<Instant>>>,
}

struct Grant {
    dataset: String,
    shard: String,
    bytes: u64,
}

fn list(folder: &Path) -> io::Result<Vec<Grant>> {
    let parse = |name: &str| match name.split('-').collect::<Vec<_>>()[..] {
        [dataset, shard, bytes] if shard.ends_with(".shard") => {
            Some(Grant { dataset: dataset.into(), shard: shard.into(), bytes: bytes.parse().ok()? })
        }
        _ => None,
    };
    fs::read_dir(folder)?
        .filter_map(|entry| entry.map(|entry| parse(entry.file_name().to_str()?)).transpose())
        .collect()
}

pub fn by_dataset(folder: &Path) -> io::Result<HashMap<String, u64>> {
    let mut sums = HashMap::new();
    for Grant { dataset, bytes, .. } in list(folder)? {
        let sum: &mut u64 = sums.entry(dataset).or_default();
        *sum = sum.saturating_add(bytes);
    }
    Ok(sums)
}

impl Grants {
    pub fn new(folder: PathBuf, dataset: String, size: u64) -> Self {
        Self { folder, dataset, size, known: PerProcess::new(), refused: PerProcess::new() }
    }

    /// Those of a shard of this `size`, if it has room for any.
    pub fn pages(&self, shard: &str, size: u64) -> Option<Pages> {
        let known = || self.known.get().lock().unwrap().get(shard).copied();
        let bytes = known().or_else(|| {
            let mut refused = self.refused.get().lock().unwrap();
            if known().is_none() && refused.is_none_or(|time| time.elapsed() > FULL) {
                let _ = self.find_or_grant(shard, size);
                *refused = known().is_none().then(Instant::now);
            }
            known()
        })?;
        Some(Pages::new(self.folder_of(shard, bytes), bytes.min(size)))
    }

    /// For a shard whose folder has gone. There may be room again.
    pub fn forget(&self, shard: &str) {
        self.known.get().lock().unwrap().remove(shard);
        self.refused.get().lock().unwrap().take();
    }

    fn folder_of(&self, shard: &str, bytes: u64) -> PathBuf {
        self.folder.join(format!("{}-{shard}-{bytes}", self.dataset))
    }

    /// Notes all of this dataset's grants, and makes one for `shard` if it has none.
    fn find_or_grant(&self, shard: &str, size: u64) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // A cache that cannot be written can still be read.
        let lock = self.lock();
        let granted = list(&self.folder).map(|all| {
            let room = all.iter().fold(self.size, |room, each| room.saturating_sub(each.bytes));
            let own = all.into_iter().filter(|each| each.dataset == self.dataset);
            let mut own: HashMap<_, _> = own.map(|each| (each.shard, each.bytes)).collect();
            let bytes = if room >= size { size } else { room / PAGE * PAGE };
            let is_wanted = !own.contains_key(shard) && bytes > 0 && lock.is_ok();
            if is_wanted && fs::create_dir(self.folder_of(shard, bytes)).is_ok() {
                own.insert(shard.into(), bytes);
            }
            *self.known.get().lock().unwrap() = own;
        });
        // Closing it would not do, if a child was forked meanwhile.
        let _ = lock.and_then(|file| file.unlock());
        granted
    }

    /// The system gives this lock up when its owner dies, so none is ever left behind.
    fn lock(&self) -> io::Result<File> {
        let (file, start) =
            (File::options().create(true).append(true).open(self.folder.join(".lock"))?, Instant::now());
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_WAIT => thread::sleep(Duration::from_millis(1)),
                Err(TryLockError::WouldBlock) => return Err(io::ErrorKind::TimedOut.into()),
                // Without locks, processes may grant a little too much between them.
                Ok(()) | Err(TryLockError::Error(_)) => return Ok(file),
            }
        }
    }
}
