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
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// A shard that got no room is not given any for so long.
const REFUSED: Duration = Duration::from_secs(60);
/// How long another process may take to make a grant.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// A shard's pages, or when it was refused any.
type Known = Result<Arc<Pages>, Instant>;

pub struct Grants {
    folder: PathBuf,
    dataset: String,
    size: u64,
    known: PerProcess<Mutex<HashMap<String, Known>>>,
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
        Self { folder, dataset, size, known: PerProcess::new() }
    }

    /// Those of a shard of this `size`, if it has room for any.
    pub fn pages(&self, shard: &str, size: u64) -> Option<Arc<Pages>> {
        let mut known = self.known.get().lock().unwrap();
        if known.get(shard).is_none_or(|found| found.as_ref().is_err_and(|refused| refused.elapsed() > REFUSED)) {
            let pages = self.find_or_grant(shard, size).ok().flatten();
            known.insert(shard.into(), pages.map(Arc::new).ok_or_else(Instant::now));
        }
        known[shard].as_ref().ok().cloned()
    }

    pub fn forget(&self, shard: &str) {
        self.known.get().lock().unwrap().remove(shard);
    }

    fn find_or_grant(&self, shard: &str, size: u64) -> io::Result<Option<Pages>> {
        let folder_of = |bytes: u64| self.folder.join(format!("{}-{shard}-{bytes}", self.dataset));
        if folder_of(size).is_dir() {
            return Ok(Some(Pages::new(folder_of(size), size)));
        }
        fs::create_dir_all(&self.folder)?;
        // A cache that cannot be written can still be read.
        let lock = self.lock();
        let granted = list(&self.folder).and_then(|all| {
            if let Some(own) = all.iter().find(|each| (&each.dataset, &*each.shard) == (&self.dataset, shard)) {
                return Ok(Some(Pages::new(folder_of(own.bytes), own.bytes.min(size))));
            }
            let room = all.iter().fold(self.size, |room, each| room.saturating_sub(each.bytes));
            let bytes = if room >= size { size } else { room / PAGE * PAGE };
            let made = (bytes > 0 && lock.is_ok()).then(|| fs::create_dir(folder_of(bytes))).transpose()?;
            Ok(made.map(|()| Pages::new(folder_of(bytes), bytes)))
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
