//! Runs a sweep on the fetching thread, in step with the workers.
//!
//! Nothing comes from a sweep during its first lap. Random reads serve a *bridge* of samples meanwhile, an equal share
//! with each step, so that the trainer slows down but never stands still.

use super::{Shared, SweepSettings, fetcher::Fetcher};
use crate::fetch::{Sweep, SweepShape, SweepStep, WATCH};
use std::{
    ops::Range,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

/// A sweep ends, and frees its memory, when only this share is left of what was available before it.
const RESERVE: f64 = 0.07;

pub struct Start<'a> {
    pub settings: &'a SweepSettings,
    pub shape: SweepShape,
    /// The bytes of memory that are available.
    pub available: u64,
    /// The samples that the workers get during the first lap.
    pub bridge: u64,
    /// The samples a second that random reads give.
    pub to_beat: f64,
}

impl Start<'_> {
    fn may_go_on(&self, shared: &Shared) -> bool {
        let is_short =
            self.settings.gauge.available().is_some_and(|left| left as f64 <= RESERVE * self.available as f64);
        !(is_short || shared.is_stopped())
    }
}

/// Returns if the pipeline stops, a read fails, memory runs short or the sweep turns out to be slower.
///
/// The open loads are then simply dropped. Random reads take over, and report any error with the batch that has it.
pub fn sweep(fetcher: &mut Fetcher, start: Start) {
    let settings = start.settings;
    fetcher.switch(settings.routes.clone(), settings.staging as usize);
    if settings.evicts {
        evict_resident(fetcher, settings);
    }
    settings.is_running.store(true, Relaxed);
    go_round(fetcher, &start);
    settings.is_running.store(false, Relaxed);
    fetcher.switch_back();
}

fn go_round(fetcher: &mut Fetcher, start: &Start) -> Option<()> {
    let (shared, shape, sectors) = (fetcher.shared, &start.shape, start.shape.sectors as u64);
    let mut sweep = Sweep::new(&shared.gatherer.view, start.settings.routes.clone(), *shape, shared.settings.alignment);
    let readers = fetcher.threads.spawn_sweepers(shape).ok()?;
    let first = shared.lock().taken;
    let mut opened = fetcher.tick.max(first + start.bridge);
    let bridge = opened - first;
    // Four such loads fill half of the staging. So this never waits for a chunk, when it could not watch the memory.
    let at_once = ((start.settings.staging / 10.0 / (start.settings.data.sample_bytes + 64.0)) as u64).clamp(1, 1024);
    // How far the workers could go after each of the last two steps.
    let (mut reached, mut running) = ([first; 2], None::<SweepStep>);
    let (mut lap_start, mut busy) = (opened, Duration::ZERO);
    for number in 1.. {
        wait_for_room(fetcher, start, reached[0])?;
        let begun = Instant::now();
        let pieces = plan_load(fetcher, shape, &mut opened)?;
        let (step, stretches) = sweep.step(opened, pieces)?;
        stretches.into_iter().try_for_each(|stretch| readers.send(stretch)).ok()?;
        let due = first + bridge * number.min(sectors) / sectors;
        while fetcher.tick < due {
            wait_for_room(fetcher, start, fetcher.tick.saturating_sub(3 * at_once))?;
            fetcher.load(at_once.min(due - fetcher.tick));
        }
        // With a step behind it, the storage is never idle.
        if let Some(before) = running.replace(step)
            && let Some((end, load)) = before.wait(|| start.may_go_on(shared)).ok()?
        {
            fetcher.hand_over(end, load);
        }
        reached = [reached[1], if number > sectors { fetcher.tick } else { due }];
        if number == sectors {
            fetcher.switch(start.settings.routes.clone(), 0);
        }
        busy += begun.elapsed();
        if number % sectors == 0 {
            if number > sectors {
                if ((opened - lap_start) as f64) < start.to_beat * busy.as_secs_f64() {
                    break;
                }
                shared.counters.futile_sweeps.store(0, Relaxed);
            }
            (lap_start, busy) = (opened, Duration::ZERO);
        }
    }
    None
}

/// Waits until the workers have got to a tick, and so have given back the memory of the loads before it.
fn wait_for_room(fetcher: &mut Fetcher, start: &Start, tick: u64) -> Option<()> {
    loop {
        let is_there = fetcher.wait_for_workers(tick, WATCH);
        if !start.may_go_on(fetcher.shared) {
            return None;
        }
        if is_there {
            return Some(());
        }
    }
}

/// Moves `tick` on by as many samples as fill a load. Returns the pieces that they read.
fn plan_load(fetcher: &mut Fetcher, shape: &SweepShape, tick: &mut u64) -> Option<Vec<Vec<Range<u64>>>> {
    let (first, mut count) = (*tick, 1);
    while count > 0 && !fetcher.shared.is_stopped() {
        let coming = fetcher.shared.timeline.load(*tick, count);
        fetcher.note(&coming).ok()?;
        *tick = coming.ticks.end;
        let ((bytes, ranges), samples) = (fetcher.planner.noted(), *tick - first);
        let cost = shape.cost(bytes, ranges).max(1);
        // Samples differ in size, so each round takes at most half of what seems to be left.
        let left = (shape.load_bytes.saturating_sub(cost) as f64 / cost as f64 * samples as f64) as u64;
        count = (left / 2).min(samples).min((2 * shape.load_samples).saturating_sub(samples));
    }
    fetcher.load_pages();
    Some(fetcher.planner.take_pieces(shape.longest_piece()))
}

fn evict_resident(fetcher: &Fetcher, settings: &SweepSettings) {
    let shared = fetcher.shared;
    for (field, selections) in shared.gatherer.view.selections.iter().enumerate() {
        if shared.settings.routes[field].resident_samples > settings.routes[field].resident_samples {
            for column in selections.iter().map(|selection| selection.column()) {
                column.extents.iter().for_each(|extent| column.store.evict(extent));
            }
        }
    }
}
