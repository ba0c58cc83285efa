//! Something that is read for each extent of a column when it is first needed, such as its row table.

use super::lazy;
use crate::{Error, Result, waiting};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A reader that has needed those of so many remote extents will probably need all.
const FEW: usize = 3;

pub struct PerExtent<T> {
    cells: Vec<OnceBox<T>>,
    misses: AtomicUsize,
}

impl<T: Send + Sync> PerExtent<T> {
    pub fn new(extents: usize) -> Self {
        Self { cells: lazy(extents), misses: AtomicUsize::new(0) }
    }

    /// What `load` gives for an extent. Remote ones are soon loaded all together, and not each after a wait of its own.
    #[inline(always)]
    pub fn get(&self, number: usize, is_remote: bool, load: impl Fn(usize) -> Result<T> + Sync) -> Result<&T> {
        self.cells[number].get().map_or_else(|| self.miss(number, is_remote, &load), Ok)
    }

    #[cold]
    fn miss(&self, number: usize, is_remote: bool, load: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<&T> {
        let fill = |number: usize| self.cells[number].get_or_try_init(|| load(number).map(Box::new));
        let found = fill(number)?;
        if is_remote && self.misses.fetch_add(1, Relaxed) == FEW {
            // Damage is for the reader of that extent to report.
            let ahead =
                |number| fill(number).err().filter(|error| matches!(error, Error::Io { .. })).map_or(Ok(()), Err);
            waiting::for_each((0..self.cells.len()).collect(), ahead)?;
        }
        Ok(found)
    }
}
