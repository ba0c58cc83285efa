//! The staged bytes of a stretch of samples.
#![allow(unsafe_code)]

use super::{FieldRoutes, staging::Chunk};
use crate::{Error, Result, lookup::Lookup};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

pub struct StagedBytes {
    /// Those that it was planned for.
    pub(super) routes: Arc<[FieldRoutes]>,
    /// By slot, then by route.
    pub(super) lists: Vec<Regions>,
    pub(super) chunks: Vec<Arc<Chunk>>,
    pub(super) progress: Arc<Progress>,
}

/// Shared between a load and its reads.
#[derive(Default)]
pub(super) struct Progress {
    pub pending: AtomicUsize,
    pub failed: AtomicBool,
    /// Why, if there is no use in trying again.
    pub failure: OnceLock<Error>,
}

/// Disjoint address ranges of one column, and where each is in the load's chunks.
#[derive(Default)]
pub(super) struct Regions {
    pub starts: Lookup,
    pub places: Vec<(*const u8, usize)>,
}

// SAFETY: the pointers lead into chunks that the load keeps alive, and are read only after the reads have ended.
unsafe impl Send for Regions {}
// SAFETY: as above.
unsafe impl Sync for Regions {}

impl StagedBytes {
    /// Whether its samples can be gathered, or are known to fail.
    pub fn is_ready(&self) -> bool {
        self.progress.pending.load(SeqCst) == 0 || self.progress.failure.get().is_some()
    }

    /// Has its samples fail.
    pub fn fail(&self, error: Error) {
        let _ = self.progress.failure.set(error);
    }

    /// Fails if a remote read has.
    pub fn failure(&self) -> Result<()> {
        self.progress.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// The lists, if every read has ended well.
    pub(super) fn lists(&self) -> Option<&[Regions]> {
        (self.progress.pending.load(SeqCst) == 0 && !self.progress.failed.load(SeqCst)).then_some(&self.lists)
    }
}

impl Regions {
    /// The region that may hold `address`: its start and its bytes.
    #[inline(always)]
    pub fn near(&self, address: u64) -> (u64, &[u8]) {
        if self.places.is_empty() {
            return (0, &[]);
        }
        let region = self.starts.find(address);
        let (start, len) = self.places[region];
        // SAFETY: this was reached through `StagedBytes::lists`, so the region is filled and nothing writes to it.
        (self.starts.start(region), unsafe { std::slice::from_raw_parts(start, len) })
    }
}
