//! Makes the stored bytes of coming samples readable in time.
//!
//! Mapped bytes only need a hint to the kernel. The others are read into *staging* memory, a *load* at a time: each
//! by reads of its own, or many by a `Sweep`. Either way a `Reader` serves them by address, and reads on the spot
//! whatever it does not find. So nothing in this module decides a value: a failed read is simply tried again, and
//! reported, by the sample that needs it. Only a remote one has been tried often enough already, and fails its whole load.

mod at_once;
mod groups;
mod pages;
mod planner;
mod ranges;
mod reader;
mod reads;
mod span;
mod staged;
mod staging;
mod stretches;
mod sweep;
mod sweep_shape;

pub(crate) use at_once::{REMOTE_GAP, fetch_at_once};
pub(crate) use groups::{Groups, SMALL_DIRECT_READ};
pub(crate) use pages::Pages;
pub(crate) use planner::ReadPlanner;
pub(crate) use ranges::Ranges;
pub(crate) use reader::{Fetched, FetchedColumn, Reader};
pub(crate) use reads::{Read, Reads};
pub(crate) use span::Span;
pub(crate) use staged::StagedBytes;
pub(crate) use staging::Staging;
pub(crate) use stretches::{Stretch, SweepStep, WATCH};
pub(crate) use sweep::Sweep;
pub(crate) use sweep_shape::SweepShape;
pub use sweep_shape::SweptData;

use crate::view::{Selection, View};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A way to read stored bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Through a mapping of the file, or from a copy in memory of a remote one.
    Mapped,
    /// Positional reads through the page cache, or requests to a remote store.
    Cached,
    /// Positional reads that leave nothing in the page cache.
    Uncached,
    /// Positional reads that bypass the page cache.
    Direct,
}

/// How one field is read: some of its samples are *resident*, and the others *streamed*.
#[derive(Clone, Copy, Debug)]
pub struct FieldRoutes {
    /// Samples with an index below this stay in the page cache.
    pub resident_samples: u64,
    /// The route of those.
    pub resident: Route,
    /// The route of the others.
    pub streamed: Route,
}

impl FieldRoutes {
    pub(crate) const MAPPED: Self = Self::all(Route::Mapped);

    pub(crate) const fn all(route: Route) -> Self {
        Self { resident_samples: u64::MAX, resident: route, streamed: route }
    }

    /// The route of a sample, and which of a load's lists holds its bytes, given its selection's slot.
    #[inline(always)]
    fn of(&self, index: u64, slot: usize) -> (Route, usize) {
        let route = if index < self.resident_samples { self.resident } else { self.streamed };
        (route, slot * ROUTES + route as usize)
    }

    /// Whether any sample is read into staging, and not through a mapping.
    pub fn is_staged(&self) -> bool {
        self.resident != Route::Mapped || self.streamed != Route::Mapped
    }

    pub(crate) fn uses(&self, route: Route) -> bool {
        self.resident == route || self.streamed == route
    }
}

const ROUTES: usize = 4;

/// Whose bytes one of a load's lists holds, and their route.
pub(crate) fn list_of(view: &View, list: usize) -> (&Selection, Route) {
    (view.slot(list / ROUTES), [Route::Mapped, Route::Cached, Route::Uncached, Route::Direct][list % ROUTES])
}

/// What a loader has read.
#[derive(Default)]
pub struct Counters {
    /// Bytes that came from the disk, and not from the page cache.
    pub disk_bytes: AtomicU64,
    /// Reads made on the spot by the thread that gathers.
    pub late_reads: AtomicU64,
    /// Bytes that sweeps have read.
    pub swept_bytes: AtomicU64,
    /// Sweeps in a row that were not worth starting, or ended before they had paid for their first lap.
    pub futile_sweeps: AtomicU32,
}
