//! Decides when to sweep: once the trainer has been waiting for random reads, and large ones promise to be faster.

use super::{Shared, SweepSettings, fetcher::Fetcher, sweeping::Start};
use crate::fetch::{Span, SweepShape, SweepStep, list_of};
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

/// The seconds over which waiting is judged, at least.
const PERIOD: f64 = 0.2;
/// The share of that time for which the trainer must have waited, and the reads have been barely ahead.
const WAITING: f64 = 0.15;
const STARVED: f64 = 0.5;
/// A first lap halves the rate, so it starts only after a wait of so many seconds.
const LONG_WAIT: f64 = 3.0;
/// A lap, or the rest of a warm-up, that takes fewer seconds gets the storage to itself, at once.
pub const BRIEF: f64 = 2.5;
/// Fewer seconds than any processor takes to plan and pick out a sample. A lap yields no more samples than that allows
/// while it is read: with tiny ones, more memory would make a lap longer, but the sweep no faster.
const SAMPLE_TIME: f64 = 100e-9;
/// A sweep must promise this many times the rate.
const MARGIN: f64 = 1.3;
/// Unlike the page cache, a sweep's memory is not given up to whoever asks. It takes at most this share of what is left.
const MEMORY_SHARE: f64 = 0.8;
/// Large reads are timed in ever larger rounds, until one takes this long.
const TIMED: Duration = Duration::from_millis(40);
/// They start where so many coming samples lie, taken in strides that lead all over the data.
const PLACES: u64 = 512;
const STRIDE: usize = 97;

/// The state of the pipeline at some time.
#[derive(Clone, Copy)]
struct Mark {
    time: Instant,
    taken: u64,
    waited: Duration,
    starved: Duration,
}

pub struct Trial<'a> {
    settings: &'a SweepSettings,
    is_due: bool,
    /// The latest look, the start of the current period, and that of the first in a row in which the trainer waited.
    latest: Mark,
    period: Mark,
    waiting: Mark,
    /// The seconds that it would take to read a lap, once that has been timed.
    lap: Option<f64>,
}

impl<'a> Trial<'a> {
    pub fn new(shared: &Shared, settings: &'a SweepSettings) -> Self {
        let (queue, starved) = (shared.lock(), Duration::ZERO);
        let now = Mark { time: Instant::now(), taken: queue.taken, waited: queue.consumer_waited, starved };
        Self { settings, is_due: settings.is_asked_for, latest: now, period: now, waiting: now, lap: None }
    }

    /// Called before each load.
    pub fn judge(&mut self, fetcher: &mut Fetcher) -> Option<Start<'a>> {
        if std::mem::take(&mut self.is_due) {
            return self.plan(fetcher.shared, f64::INFINITY);
        }
        let (shared, settings) = (fetcher.shared, self.settings);
        let (seconds, rate) = self.look(shared)?;
        let patience = f64::from(4u32.pow(shared.counters.futile_sweeps.load(Relaxed).min(4)));
        if seconds < patience * self.lap.map_or(PERIOD, |_| LONG_WAIT) {
            return None;
        }
        // While the resident part is cold, all samples come from the disk.
        let streamed = 1.0 - settings.resident_share;
        let (reads, to_beat) = if fetcher.cold { (rate, rate / streamed) } else { (rate * streamed, rate) };
        let is_timed = self.lap.is_some();
        let largest = self.plan(shared, f64::INFINITY);
        self.lap = self.lap.or_else(|| {
            Some(settings.data.bytes * settings.sweepers / time_large_reads(fetcher, settings, &largest?.shape)?)
        });
        let planned = self.lap.and_then(|lap| self.plan(shared, lap / SAMPLE_TIME));
        let winner = planned.zip(self.lap).filter(|(start, lap)| start.shape.lap_samples() / lap > MARGIN * to_beat);
        // The first epoch may be the only one, or the loop may start anew with each.
        let left = shared.timeline.left_in_first_epoch(fetcher.tick).map_or(f64::INFINITY, |ticks| ticks as f64);
        let winner = winner.filter(|(_, lap)| 2.0 * lap * to_beat < left);
        let is_brief = self.lap.is_some_and(|lap| lap < BRIEF);
        if winner.is_some() && !is_timed && !is_brief {
            return None;
        }
        // A sweep that starts counts too, until its second lap has ended.
        shared.counters.futile_sweeps.fetch_add(1, Relaxed);
        (self.lap, self.waiting) = (None, self.latest);
        winner.map(|(start, lap)| Start { bridge: if is_brief { 0 } else { (reads * lap) as u64 }, to_beat, ..start })
    }

    /// At the end of a period in which the trainer waited for reads: for how long it has, and its samples a second.
    fn look(&mut self, shared: &Shared) -> Option<(f64, f64)> {
        let (queue, time) = (shared.lock(), Instant::now());
        let starved = self.latest.starved + if queue.is_starved() { time - self.latest.time } else { Duration::ZERO };
        let now = Mark { time, taken: queue.taken, waited: queue.consumer_waited, starved };
        drop(queue);
        let before = std::mem::replace(&mut self.latest, now);
        if before.taken == 0 {
            (self.period, self.waiting) = (now, now);
        }
        let (period, seconds) = (self.period, (time - self.period.time).as_secs_f64());
        if seconds < PERIOD || now.taken == period.taken {
            return None;
        }
        self.period = now;
        let share = |of: Duration| of.as_secs_f64() / seconds;
        if share(now.waited - period.waited) < WAITING || share(now.starved - period.starved) < STARVED {
            self.waiting = now;
            return None;
        }
        let seconds = (time - self.waiting.time).as_secs_f64();
        Some((seconds, (now.taken - self.waiting.taken) as f64 / seconds))
    }

    /// A sweep in the memory that there is now.
    fn plan(&self, shared: &Shared, most_samples: f64) -> Option<Start<'a>> {
        let (settings, available) = (self.settings, self.settings.gauge.available());
        let most = available.map_or(f64::INFINITY, |bytes| MEMORY_SHARE * bytes as f64 / settings.sweepers);
        let shape =
            SweepShape::within(settings.memory.min(most), most_samples, &settings.data, shared.settings.alignment)?;
        Some(Start { settings, shape, available: available.unwrap_or(0), bridge: 0, to_beat: 0.0 })
    }
}

/// The bytes a second of a sweep's reads, tried where the coming samples lie, with the storage to themselves.
fn time_large_reads(fetcher: &mut Fetcher, settings: &SweepSettings, shape: &SweepShape) -> Option<f64> {
    let (shared, view) = (fetcher.shared, &fetcher.shared.gatherer.view);
    let (mut planner, mut samples) = (shared.planner(settings.routes.clone()), Default::default());
    let coming = shared.timeline.load(fetcher.tick, PLACES);
    shared.timeline.samples(coming.ticks, &mut samples);
    planner.add(&samples, false).ok()?;
    let lists = planner.take_pieces(shape.read).into_iter().enumerate();
    let (list, pieces) =
        lists.max_by_key(|(_, pieces)| pieces.iter().map(|each| each.end - each.start).sum::<u64>())?;
    let ((selection, route), count) = (list_of(view, list), pieces.len());
    let mut spans = (0..count).map(|number| {
        let address = pieces[number * STRIDE % count].start;
        let extent = selection.column().extent_at(address);
        let whole = selection.column().addresses(extent);
        let start = address.min(whole.end.saturating_sub(shape.read)).saturating_sub(whole.start);
        Span::new(
            selection,
            route,
            extent,
            start..(start + shape.read).min(whole.end - whole.start),
            shared.settings.alignment,
        )
    });
    let readers = fetcher.threads.spawn_sweepers(shape).ok()?;
    shared.reads.paused(|| {
        let (mut best, mut left, mut round) = (None, settings.data.bytes / 4.0, shape.readers);
        loop {
            let spans: Vec<_> = spans.by_ref().take(round).collect();
            let (bytes, start) = (spans.iter().map(|span| span.len as f64).sum::<f64>(), Instant::now());
            let (step, stretches) = SweepStep::for_timing(spans);
            stretches.into_iter().try_for_each(|stretch| readers.send(stretch)).ok()?;
            step.wait(|| !shared.is_stopped()).ok()?;
            let is_first = best.replace(f64::max(best.unwrap_or(0.0), bytes / start.elapsed().as_secs_f64())).is_none();
            (left, round) = (left - bytes, 2 * round);
            // The first also opens files and touches the buffers.
            if bytes == 0.0 || left <= 0.0 || start.elapsed() >= TIMED * if is_first { 10 } else { 1 } {
                return best;
            }
        }
    })
}
