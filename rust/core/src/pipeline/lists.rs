//! Batches that the caller names one by one, ahead of their making.

use crate::order::Samples;
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The samples of one batch.
pub struct List {
    /// Each sample's index in the view.
    pub indices: Vec<u64>,
    /// The first one's position in the epoch, over all ranks. It decides their draws.
    pub position: u64,
    /// How many come before the first repeat.
    pub own: usize,
}

pub struct Lists {
    seed: u64,
    epoch: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Those that are not yet made, each with its ticks.
    lists: VecDeque<(Range<u64>, List)>,
    end: u64,
}

impl Held {
    /// The lists that end after a tick.
    fn from(&self, tick: u64) -> impl Iterator<Item = &(Range<u64>, List)> {
        self.lists.range(self.lists.partition_point(|(ticks, _)| ticks.end <= tick)..)
    }
}

impl Lists {
    pub fn new(seed: u64, epoch: u64) -> Self {
        Self { seed, epoch, held: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, list: List) {
        let mut held = self.lock();
        let ticks = held.end..held.end + list.indices.len() as u64;
        held.end = ticks.end;
        held.lists.push_back((ticks, list));
    }

    /// Drops the lists that end at this tick or before.
    pub fn forget(&self, tick: u64) {
        let mut held = self.lock();
        let made = held.lists.partition_point(|(ticks, _)| ticks.end <= tick);
        held.lists.drain(..made);
    }

    pub fn end(&self) -> u64 {
        self.lock().end
    }

    pub fn left_in_list(&self, tick: u64) -> u64 {
        self.lock().from(tick).next().map_or(0, |(ticks, _)| ticks.end - tick)
    }

    /// Leaves out forgotten ticks, which only a late fetcher asks for. Returns how many samples are no repeats.
    pub fn samples(&self, wanted: Range<u64>, samples: &mut Samples) -> usize {
        let mut own = 0;
        samples.begin(self.seed, self.epoch);
        for (ticks, list) in self.lock().from(wanted.start).take_while(|(ticks, _)| ticks.start < wanted.end) {
            let (start, end) = (wanted.start.saturating_sub(ticks.start), wanted.end.min(ticks.end) - ticks.start);
            samples.extend(&list.indices[start as usize..end as usize], list.position.wrapping_add(start));
            own += list.own.min(end as usize).saturating_sub(start as usize);
        }
        own
    }
}
