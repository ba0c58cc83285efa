//! The thread that runs ahead of the workers, and plans the reads of the coming samples.

use super::{Shared, threads::Threads, timeline::Load};
use crate::{
    Result,
    fetch::{FieldRoutes, Groups, Pages, ReadPlanner, StagedBytes},
    order::Samples,
    sys,
};
use std::{
    sync::{Arc, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

/// Hints stop after this many rounds in a row have found everything cached, at first and at most.
const PATIENCE: (u32, u32) = (2, 256);

pub struct Fetcher<'a> {
    pub threads: &'a Threads,
    pub shared: &'a Shared,
    pub planner: ReadPlanner<'a>,
    /// `None` if all samples are mapped.
    pub readers: Option<Groups>,
    /// The first tick that has no load yet.
    pub tick: u64,
    /// Whether mapped data is asked for.
    pub cold: bool,
    samples: Samples,
    /// Those to load, if mapped data comes in whole pages, and whether any samples have wanted one.
    pages: Option<Pages<'a>>,
    hinted: bool,
    watch: CacheWatch,
}

impl Shared {
    pub(super) fn planner(&self, routes: Arc<[FieldRoutes]>) -> ReadPlanner<'_> {
        let Self { gatherer, settings, staging, .. } = self;
        ReadPlanner::new(&gatherer.view, routes, gatherer.verify, settings.alignment, settings.gap, staging)
    }
}

impl<'a> Fetcher<'a> {
    pub fn new(threads: &'a Threads, readers: Option<Groups>) -> Self {
        let shared = &*threads.shared;
        Self {
            threads,
            shared,
            planner: shared.planner(shared.settings.routes.clone()),
            readers,
            tick: 0,
            cold: false,
            samples: Samples::default(),
            pages: shared.settings.whole_pages.then(Pages::default),
            hinted: false,
            watch: CacheWatch { quiet: 0, patience: PATIENCE.0 },
        }
    }

    /// Sleeps until there is something to fetch. Returns `false` to stop.
    pub fn wait_for_turn(&mut self) -> bool {
        let shared = self.shared;
        let mut queue = shared.lock();
        while !shared.is_stopped() {
            (self.tick, self.cold) = (queue.taken.max(self.tick), queue.cold);
            let due = self.tick.saturating_sub(shared.settings.lookahead);
            let wanted = self.readers.is_some() || self.cold;
            if wanted && queue.taken >= due && self.tick < shared.timeline.known() {
                return true;
            }
            queue.fetcher_waits_for = wanted.then_some(due);
            queue = shared.for_fetcher.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        false
    }

    /// Sleeps until the workers have got to a tick, for at most `patience`. Returns whether they have.
    pub fn wait_for_workers(&mut self, tick: u64, patience: Duration) -> bool {
        let mut queue = self.shared.lock();
        if queue.taken < tick && !self.shared.is_stopped() {
            queue.fetcher_waits_for = Some(tick);
            queue = self.shared.for_fetcher.wait_timeout(queue, patience).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.cold = queue.cold;
        queue.taken >= tick
    }

    /// Fetches the next load: the rest of its window, or else at most so many samples.
    pub fn load(&mut self, samples: u64) {
        let coming = self.shared.timeline.load(self.tick, samples);
        let planned = self.note(&coming);
        // The staged reads are started first, so that they run while the pages load.
        let load = self.readers.as_mut().map(|readers| self.planner.stage(readers));
        self.load_pages();
        if let Some(load) = load {
            planned.unwrap_or_else(|error| load.fail(error));
            self.hand_over(coming.ticks.end, load);
        } else {
            // Should the disk be needed again, start from wherever the workers are by then.
            self.tick = if self.cold { coming.ticks.end } else { 0 };
        }
    }

    /// Gives the workers the load that ends at this tick.
    pub fn hand_over(&mut self, end: u64, load: StagedBytes) {
        self.tick = end;
        let mut queue = self.shared.lock();
        queue.add_load(end, load);
        self.shared.release(queue);
    }

    /// Tells the planner of some samples, and asks for their mapped bytes if those are cold.
    pub fn note(&mut self, coming: &Load) -> Result<()> {
        for piece in coming.pieces(self.shared.settings.load_samples) {
            if self.shared.is_stopped() || !(self.cold || self.readers.is_some()) {
                break;
            }
            self.shared.timeline.samples_to_load(coming, piece, &mut self.samples);
            let before = sys::usage().disk_bytes;
            let planned = self.planner.add(&self.samples, self.cold);
            if self.planner.hint(self.pages.as_mut()) {
                self.hinted = true;
                if self.pages.is_none() {
                    self.cold = self.watch.note(self.shared, sys::usage().disk_bytes - before);
                }
            }
            planned?;
        }
        Ok(())
    }

    /// Waits for the whole pages that the samples noted so far lie in.
    pub fn load_pages(&mut self) {
        if let (true, Some(pages)) = (std::mem::take(&mut self.hinted), &mut self.pages) {
            self.cold = self.watch.note(self.shared, pages.load(|| self.shared.is_stopped()));
            if !self.cold {
                pages.forget();
            }
        }
    }

    /// Reads on other routes from here on, into at most so many bytes of staging.
    pub fn switch(&mut self, routes: Arc<[FieldRoutes]>, staging: usize) {
        self.planner = self.shared.planner(routes);
        self.shared.staging.limit_to(staging);
    }

    /// Goes back to what the settings say.
    pub fn switch_back(&mut self) {
        self.switch(self.shared.settings.routes.clone(), self.shared.settings.staging);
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
