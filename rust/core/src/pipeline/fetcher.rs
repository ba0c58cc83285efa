//! The thread that runs ahead of the workers, and the threads that read for it.

use super::Shared;
use crate::{
    fetch::{Planner, Read, Reads},
    order::Samples,
    sys,
};
use crossbeam_channel::{Receiver, Sender};
use std::sync::atomic::Ordering::Relaxed;

/// Hints stop after this many rounds in a row have found everything cached, at first and at most.
const PATIENCE: (u32, u32) = (2, 256);

/// Plans the coming samples. `reads` is `None` if all of them are mapped.
pub fn fetch(shared: &Shared, reads: Option<Sender<Read>>) {
    let (settings, feed) = (&shared.settings, &shared.feed);
    let mut planner =
        Planner::new(&feed.view, &settings.routes, feed.verify, settings.alignment, settings.gap, &shared.staging);
    let mut samples = Samples::default();
    let (mut tick, mut quiet, mut patience) = (0, 0, PATIENCE.0);
    while let Some(mut cold) = wait_for_turn(shared, &mut tick, reads.is_some()) {
        let (epoch, turn) = shared.timeline.at(tick);
        let (positions, end) = epoch.window(turn).unzip();
        let end = end.unwrap_or_else(|| epoch.turns().min(turn + settings.load_samples));
        let all = positions.clone().unwrap_or(turn..end);
        for start in all.clone().step_by(settings.load_samples as usize) {
            if shared.is_stopped() || !(cold || reads.is_some()) {
                break;
            }
            let some = start..all.end.min(start + settings.load_samples);
            match positions {
                Some(_) => epoch.samples_at(some, &mut samples),
                None => epoch.samples(some, &mut samples),
            }
            let before = sys::usage().disk_bytes;
            planner.add(&samples, cold);
            let hinted = planner.hint();
            let read = sys::usage().disk_bytes - before;
            shared.counters.disk_bytes.fetch_add(read, Relaxed);
            quiet = if read > 0 { 0 } else { quiet + u32::from(hinted) };
            if quiet >= patience {
                (cold, quiet, patience) = (false, 0, PATIENCE.1.min(2 * patience));
                shared.lock().cold = false;
            }
        }
        if let Some(reads) = &reads {
            let load = planner.stage(|read| drop(reads.send(read)));
            let mut queue = shared.lock();
            queue.add_load(tick + end - turn, load);
            shared.release(queue);
        } else if !cold {
            // Should the disk be needed again, start from wherever the workers are by then.
            tick = 0;
            continue;
        }
        tick += end - turn;
    }
}

/// Sleeps until there is something to fetch at `tick`. Returns whether the mapped data is cold, or `None` to stop.
fn wait_for_turn(shared: &Shared, tick: &mut u64, staged: bool) -> Option<bool> {
    let mut queue = shared.lock();
    while !shared.is_stopped() {
        *tick = queue.taken.max(*tick);
        let due = tick.saturating_sub(shared.settings.lookahead);
        let wanted = staged || queue.cold;
        if wanted && queue.taken >= due {
            return Some(queue.cold);
        }
        queue.fetcher_waits_for = wanted.then_some(due);
        queue = shared.for_fetcher.wait(queue).unwrap();
    }
    None
}

pub fn read(shared: &Shared, reads: &Reads, queue: &Receiver<Read>) {
    for read in queue.iter().take_while(|_| !shared.is_stopped()) {
        if reads.perform(read) {
            shared.release(shared.lock());
        }
    }
}
