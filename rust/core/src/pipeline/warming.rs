//! Brings cold data into the page cache without holding up the trainer.
//!
//! A batch of small random samples lies in as many huge pages, so loading those on demand would give a few batches a
//! second until most were there. Loading only the samples would leave small pages, which slow every later epoch.

use super::{Shared, WarmUp, fetcher::Fetcher, trial::BRIEF};
use crate::{
    fetch::{FieldRoutes, Pages, Route},
    hash,
    memory::HUGE_PAGE,
    order::Samples,
};
use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

/// The samples whose pages show whether the data is cold.
const PROBES: u64 = 8;
/// The samples whose pages are loaded together.
const ROUND: u64 = 128;
/// The seconds in which the loading shows how fast it is when little else is read.
const HEAD_START: f64 = 0.25;
/// The time between loads while the loading comes first.
const PAUSE: Duration = Duration::from_millis(60);

/// Returns once the resident part is cached. Loads are fetched meanwhile.
pub fn warm_up(fetcher: &mut Fetcher, WarmUp { fields, staging, spacing }: &WarmUp) {
    let (shared, was_staged) = (fetcher.shared, fetcher.readers.is_some());
    let (settled, spacing) = (&shared.settings.routes, *spacing);
    let end = fields.iter().map(|&field| settled[field].resident_samples).max().unwrap_or(0);
    // Not the first of the order: a look at one batch would have cached just those.
    let key = RandomState::new().hash_one(end);
    let probes = (0..PROBES).map(|probe| hash::below(hash::nth(key, probe), end));
    if load_pages(shared, probes.collect()) >= 2 * HUGE_PAGE as u64 {
        fetcher.readers = fetcher.readers.take().or_else(|| fetcher.threads.spawn_readers().ok());
        let loaded = Arc::new(AtomicU64::new(0));
        let progress = loaded.clone();
        let loading = fetcher.threads.spawn("sf-load", move |threads| {
            let mut indices = (0..end).step_by(spacing as usize).peekable();
            while indices.peek().is_some() && !threads.shared.is_stopped() {
                load_pages(&threads.shared, indices.by_ref().take(ROUND as usize).collect());
                progress.store(indices.peek().copied().unwrap_or(end), Relaxed);
            }
        });
        let started = Instant::now();
        fetcher.switch(settled.clone(), *staging);
        while loading.is_ok() && fetcher.readers.is_some() && fetcher.wait_for_turn() && loaded.load(Relaxed) < end {
            let mut routes = settled.to_vec();
            for &field in fields {
                let resident_samples = settled[field].resident_samples.min(loaded.load(Relaxed));
                routes[field] = FieldRoutes { resident_samples, resident: Route::Mapped, streamed: Route::Direct };
            }
            fetcher.planner.routes = routes.into();
            fetcher.load(shared.settings.load_samples);
            let (seconds, done) = (started.elapsed().as_secs_f64(), loaded.load(Relaxed) as f64 / end as f64);
            let may_be_brief = seconds < HEAD_START || seconds * (1.0 - done) < BRIEF * done;
            // A trainer that waits anyway is better off with few reads that slow the loading.
            if may_be_brief && shared.lock().is_starved() {
                thread::sleep(PAUSE);
            }
        }
        fetcher.switch_back();
        fetcher.readers.take_if(|_| !was_staged);
    }
    let mut queue = shared.lock();
    queue.needs_loads = was_staged;
    shared.release(queue);
}

/// Loads the huge pages that hold these samples' mapped bytes. Returns the bytes that came from the disk.
fn load_pages(shared: &Shared, indices: Vec<u64>) -> u64 {
    let (mut planner, mut pages) = (shared.planner(shared.settings.routes.clone()), Pages::default());
    // Only remote stores make this fail.
    let _ = planner.add(&Samples::listed(indices), true);
    planner.hint(Some(&mut pages));
    let read = pages.load(|| shared.is_stopped());
    shared.counters.disk_bytes.fetch_add(read, Relaxed);
    read
}
