//! What is read when it is first needed, such as the row table of each extent of a column.

use crate::{Error, Process, Result, waiting};
use once_cell::race::OnceBox;
use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

/// A reader that has needed one in so many remote extents, and a few at least, will probably need all.
const SHARE: usize = 64;
const FEW: usize = 3;
/// How often a thread looks for what another is downloading.
const POLL: Duration = Duration::from_millis(2);

/// Threads that need a local value at once each read it. For a remote one they wait for the first, but on no lock.
pub struct Lazy<T> {
    value: OnceBox<T>,
    /// The number of the process in which a thread is loading it, or 0.
    loader: AtomicUsize,
}

/// Frees a [`Lazy`] for the next thread, even after a panic.
struct Loading<'a>(&'a AtomicUsize);

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

impl<T> Lazy<T> {
    pub fn new() -> Self {
        Self { value: OnceBox::new(), loader: AtomicUsize::new(0) }
    }

    pub fn get_or_load(&self, is_remote: bool, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        let (process, mut _loading) = (Process::current().number(), None);
        while is_remote && self.value.get().is_none() {
            if self.loader.swap(process, SeqCst) != process {
                _loading = Some(Loading(&self.loader));
                break;
            }
            waiting::check()?;
            thread::sleep(POLL);
        }
        self.value.get_or_try_init(|| load().map(Box::new))
    }
}

pub struct PerExtent<T> {
    cells: Vec<Lazy<T>>,
    loads: AtomicUsize,
}

impl<T: Send + Sync> PerExtent<T> {
    pub fn new(extents: usize) -> Self {
        Self { cells: (0..extents).map(|_| Lazy::new()).collect(), loads: AtomicUsize::new(0) }
    }

    /// What `load` gives for an extent. Remote ones are soon loaded all together, and not each after a wait of its own.
    #[inline(always)]
    pub fn get(&self, number: usize, is_remote: bool, load: impl Fn(usize) -> Result<T> + Sync) -> Result<&T> {
        self.cells[number].value.get().map_or_else(|| self.miss(number, is_remote, &load), Ok)
    }

    #[cold]
    fn miss(&self, number: usize, is_remote: bool, load: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<&T> {
        let mut is_time = false;
        let found = self.cells[number].get_or_load(is_remote, || {
            is_time = is_remote && self.loads.fetch_add(1, SeqCst) == FEW.max(self.cells.len() / SHARE);
            load(number)
        })?;
        if is_time {
            waiting::for_each((0..self.cells.len()).collect(), |number| {
                match self.cells[number].get_or_load(true, || load(number)) {
                    Err(error @ Error::Io { .. }) => Err(error),
                    // Damage is for the reader of that extent to report.
                    _ => Ok(()),
                }
            })?;
        }
        Ok(found)
    }
}
