//! Numbers a rank's turns straight through the epochs, so that prefetching can run on into the next one.

use crate::order::{Epoch, Order, RankProgress};

pub struct Timeline {
    pub order: Order,
    epoch: u64,
    past: Vec<RankProgress>,
    /// Turns in the first epoch, which may be resumed, and in each later one.
    first: u64,
    later: u64,
}

impl Timeline {
    pub fn new(order: Order, epoch: u64, past: Vec<RankProgress>) -> Self {
        let (first, later) = (Epoch::new(&order, epoch, &past).turns(), Epoch::new(&order, epoch, &[]).turns());
        Self { order, epoch, past, first, later }
    }

    pub fn is_empty(&self) -> bool {
        self.later == 0
    }

    /// The epoch of a tick, and the turn within it.
    pub fn at(&self, tick: u64) -> (Epoch<'_>, u64) {
        match tick.checked_sub(self.first) {
            None => (Epoch::new(&self.order, self.epoch, &self.past), tick),
            Some(tick) => {
                (Epoch::new(&self.order, self.epoch.wrapping_add(1 + tick / self.later), &[]), tick % self.later)
            }
        }
    }
}
