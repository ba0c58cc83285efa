//! The thread that runs ahead of the workers, and the threads that read for it.

use super::Shared;
use crate::{
    fetch::{Groups, Pages, Read, ReadPlanner, Reads},
    order::Samples,
    sys,
};
use crossbeam_channel::Receiver;
use std::sync::{PoisonError, atomic::Ordering::Relaxed};

/// Hints stop after this many rounds in a row have found everything cached, at first and at most.
const PATIENCE: (u32, u32) = (2, 256);

/// Plans the coming samples. `reads` is `None` if all of them are mapped.
pub fn fetch(shared: &Shared, mut reads: Option<Groups>) {
    let (settings, gatherer) = (&shared.settings, &shared.gatherer);
    let mut planner = ReadPlanner::new(
        &gatherer.view,
        &settings.routes,
        gatherer.verify,
        settings.alignment,
        settings.gap,
        &shared.staging,
    );
    let mut samples = Samples::default();
    let (mut tick, mut pages) = (0, settings.whole_pages.then(Pages::default));
    let mut watch = CacheWatch { quiet: 0, patience: PATIENCE.0 };
    while let Some(mut cold) = wait_for_turn(shared, &mut tick, reads.is_some()) {
        let (coming, mut hinted) = (shared.timeline.load(tick, settings.load_samples), false);
        let mut planned = Ok(());
        for piece in coming.pieces(settings.load_samples) {
            if shared.is_stopped() || planned.is_err() || !(cold || reads.is_some()) {
                break;
            }
            shared.timeline.samples_to_load(&coming, piece, &mut samples);
            let before = sys::usage().disk_bytes;
            planned = planner.add(&samples, cold);
            if planner.hint(pages.as_mut()) {
                hinted = true;
                if pages.is_none() {
                    cold = watch.note(shared, sys::usage().disk_bytes - before);
                }
            }
        }
        // The staged reads are started first, so that they run while the pages load.
        let load = reads.as_mut().map(|reads| planner.stage(reads));
        if let Some(pages) = pages.as_mut().filter(|_| hinted) {
            cold = watch.note(shared, pages.load(|| shared.is_stopped()));
            if !cold {
                pages.forget();
            }
        }
        tick = coming.ticks.end;
        if let Some(load) = load {
            planned.unwrap_or_else(|error| load.fail(error));
            let mut queue = shared.lock();
            queue.add_load(tick, load);
            shared.release(queue);
        } else if !cold {
            tick = 0; // should the disk be needed again, start from wherever the workers are by then
        }
    }
}

/// Finds out when mapped data has turned out to be cached, so that asking for it can stop.
struct CacheWatch {
    quiet: u32,
    patience: u32,
}

impl CacheWatch {
    /// Takes the bytes that a round of hints read from disk. Returns whether to go on.
    fn note(&mut self, shared: &Shared, read: u64) -> bool {
        shared.counters.disk_bytes.fetch_add(read, Relaxed);
        self.quiet = if read > 0 { 0 } else { self.quiet + 1 };
        if self.quiet < self.patience {
            return true;
        }
        *self = Self { quiet: 0, patience: PATIENCE.1.min(2 * self.patience) };
        shared.lock().cold = false;
        false
    }
}

/// Sleeps until there is something to fetch at `tick`. Returns whether the mapped data is cold, or `None` to stop.
fn wait_for_turn(shared: &Shared, tick: &mut u64, staged: bool) -> Option<bool> {
    let mut queue = shared.lock();
    while !shared.is_stopped() {
        *tick = queue.taken.max(*tick);
        let due = tick.saturating_sub(shared.settings.lookahead);
        let wanted = staged || queue.cold;
        if wanted && queue.taken >= due && *tick < shared.timeline.known() {
            return Some(queue.cold);
        }
        queue.fetcher_waits_for = wanted.then_some(due);
        queue = shared.for_fetcher.wait(queue).unwrap_or_else(PoisonError::into_inner);
    }
    None
}

pub fn read(shared: &Shared, reads: &Reads, queue: &Receiver<Vec<Read>>) {
    let mut aio = None;
    for group in queue.iter().take_while(|_| !shared.is_stopped()) {
        if reads.perform(group, &mut aio) {
            shared.release(shared.lock());
        }
    }
}
