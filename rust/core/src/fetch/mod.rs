//! Makes the bytes of coming samples readable in time.
//!
//! Mapped bytes only need a hint to the kernel. The others are read into *staging* memory, a [`StagedBytes`] at a time.
//! Either way a [`Reader`] serves them by address, and reads on the spot whatever it does not find. So nothing in
//! this module decides a value: a failed read is simply tried again, and reported, by the sample that needs it.

mod groups;
mod pages;
mod planner;
mod ranges;
mod reader;
mod reads;
mod staged;
mod staging;

pub use groups::Groups;
pub use pages::Pages;
pub use planner::ReadPlanner;
pub use ranges::Ranges;
pub use reader::{Fetched, FetchedColumn, Reader};
pub use reads::{Read, Reads};
pub use staged::StagedBytes;
pub use staging::Staging;

use serde::Deserialize;
use std::sync::atomic::AtomicU64;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    #[serde(rename = "map")]
    Mapped,
    /// Positional reads through the page cache.
    Cached,
    /// Positional reads that leave nothing in the page cache.
    Uncached,
    Direct,
}

/// How one field is read: samples with an index below `resident` by the first route, the others by the second.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct FieldRoutes {
    pub resident: u64,
    pub routes: [Route; 2],
}

impl FieldRoutes {
    pub const MAPPED: Self = Self { resident: u64::MAX, routes: [Route::Mapped; 2] };

    /// The route of a sample, and which of a load's lists holds its bytes, given its tap's slot.
    #[inline(always)]
    fn of(&self, index: u64, slot: usize) -> (Route, usize) {
        let route = self.routes[usize::from(index >= self.resident)];
        (route, slot * ROUTES + route as usize)
    }

    pub fn is_staged(&self) -> bool {
        self.routes != [Route::Mapped; 2]
    }
}

const ROUTES: usize = 4;

/// What a loader has read.
#[derive(Default)]
pub struct Counters {
    pub disk_bytes: AtomicU64,
    /// Reads made on the spot by the thread that gathers.
    pub late_reads: AtomicU64,
}
