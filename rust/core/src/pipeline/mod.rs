//! Runs the stages on threads. The consumer measures a batch, lends buffers for it, and later waits for it, in order.

mod fetcher;
mod lists;
mod queue;
mod settings;
mod sweeping;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod trial;
mod tuner;
mod warming;
mod workers;

pub use lists::List;
pub use queue::Status;
pub use settings::{Settings, SweepSettings, WarmUp};
pub use timeline::Share;

use crate::{
    Error, Result,
    error::require,
    fetch::{Counters, FieldRoutes, Reads, Staging},
    gather::{Batch, BatchLayout, Buffer, Gatherer},
    order::{Order, RankProgress, Samples},
    sys,
};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use fetcher::Fetcher;
use queue::Queue;
use std::{
    ops::Range,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use threads::Threads;
use timeline::Timeline;
use workers::Worker;

struct Shared {
    gatherer: Arc<Gatherer>,
    timeline: Timeline,
    settings: Settings,
    counters: Arc<Counters>,
    staging: Arc<Staging>,
    reads: Reads,
    queue: Mutex<Queue>,
    for_workers: Condvar,
    for_consumer: Condvar,
    for_fetcher: Condvar,
    stopped: Arc<AtomicBool>,
}

impl Shared {
    /// A thread that panics with the lock goes on to stop the pipeline, and needs the lock to say why.
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A read from the disk may hang, and a consumer that has threads must stay able to see a signal.
    fn consumer_helps(&self, queue: &Queue) -> bool {
        self.settings.workers == 0 || (self.settings.consumer_helps && queue.is_warm())
    }

    /// Unlocks, and wakes the threads that now have something to do.
    fn release(&self, mut queue: MutexGuard<'_, Queue>) {
        let (worker, taken) = (queue.idle_workers > 0 && queue.has_job(), queue.taken);
        let consumer = queue.consumer_waits && self.consumer_helps(&queue) && queue.has_job();
        let fetcher = queue.fetcher_waits_for.take_if(|due| *due <= taken).is_some();
        drop(queue);
        for (wake, threads) in
            [(worker, &self.for_workers), (consumer, &self.for_consumer), (fetcher, &self.for_fetcher)]
        {
            if wake {
                threads.notify_one();
            }
        }
    }

    /// Tells every thread to end. The consumer gets the first `failure` in place of the batches that are not done.
    fn stop(&self, failure: Option<Error>) {
        let mut queue = self.lock();
        queue.failure = queue.failure.take().or(failure);
        self.stopped.store(true, Relaxed);
        drop(queue);
        for threads in [&self.for_workers, &self.for_fetcher, &self.for_consumer] {
            threads.notify_all();
        }
        self.staging.close();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}

/// What the fetching thread does.
fn run_ahead(fetcher: &mut Fetcher) {
    let settings = &fetcher.shared.settings;
    if let Some(warm_up) = &settings.warm_up {
        warming::warm_up(fetcher, warm_up);
    }
    let mut trial = settings.sweep.as_ref().map(|sweep| trial::Trial::new(fetcher.shared, sweep));
    while fetcher.wait_for_turn() {
        match trial.as_mut().and_then(|trial| trial.judge(fetcher)) {
            Some(start) => sweeping::sweep(fetcher, start),
            None => fetcher.load(settings.load_samples),
        }
    }
}

/// The next batch to submit.
pub struct NextBatch {
    ticks: Range<u64>,
    /// The buffers that it needs.
    pub layout: BatchLayout,
    /// The samples of its batch that come in later pieces.
    pub rest: u64,
}

/// Yields the rest of one epoch, and then the following ones, for as long as buffers are submitted. Under
/// [`Shuffle::Listed`](crate::order::Shuffle::Listed) it yields the lists that it is given.
///
/// A forked child has neither the threads nor the staging memory, so it must forget a pipeline that it inherits.
pub struct Pipeline {
    shared: Arc<Shared>,
    submitted: u64,
    helper: Worker,
    /// Each thread holds a sender, so this disconnects when the last has ended.
    alive: Receiver<()>,
}

impl Pipeline {
    /// Starts the threads, from the point in `epoch` that `past` leads to.
    pub fn start(
        gatherer: Arc<Gatherer>,
        order: Order,
        epoch: u64,
        past: Vec<RankProgress>,
        share: Share,
        settings: Settings,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        order.check()?;
        require!(order.samples == gatherer.view.map.len, "the order is for another dataset");
        require!(past.iter().all(|progress| progress.ranks > 0), "a part of the epoch was taken by no ranks");
        require!(
            settings.routes.len() == gatherer.view.selections.len()
                && settings.readers > 0
                && settings.load_samples.min(settings.piece) > 0
                && share.number < share.of.min(1 << 24)
                && sys::is_usable_alignment(settings.alignment as usize),
            "impossible settings"
        );
        let timeline = Timeline::new(order, epoch, past, share);
        require!(!timeline.is_empty(), "an epoch has no batches");
        let staged = settings.routes.iter().any(FieldRoutes::is_staged);
        // A fault then reads nothing in vain, so it can be left to the first to show that the data is cold.
        let cold = !settings.whole_pages;
        if settings.whole_pages {
            gatherer.view.stores().iter().for_each(|store| store.use_huge_pages());
        }
        let shared = Arc::new(Shared {
            gatherer,
            timeline,
            reads: Reads::new(threads::files_allowed().min(4096), counters.clone()),
            counters,
            staging: Staging::new(settings.staging),
            queue: Mutex::new(Queue::new(staged || settings.warm_up.is_some(), cold)),
            settings,
            for_workers: Condvar::new(),
            for_consumer: Condvar::new(),
            for_fetcher: Condvar::new(),
            stopped: Arc::default(),
        });
        let (token, alive) = crossbeam_channel::bounded(0);
        let threads = Threads::new(shared.clone(), token);
        let pipeline = Self { shared, submitted: 0, helper: Worker::default(), alive };
        let readers = staged.then(|| threads.spawn_readers()).transpose()?;
        threads.spawn("sf-fetch", move |threads| run_ahead(&mut Fetcher::new(threads, readers)))?;
        for _ in 0..pipeline.shared.settings.workers {
            threads.spawn("sf-gather", |threads| {
                sys::yield_to_waker();
                workers::work(&threads.shared);
            })?;
        }
        Ok(pipeline)
    }

    /// Names one more batch, whose reads may then begin.
    pub fn add(&self, list: List) -> Result<()> {
        let Shared { gatherer, timeline, .. } = &*self.shared;
        let Timeline::Lists(lists) = timeline else { return Err(Error::Invalid("the order is not listed".into())) };
        let in_range = list.indices.iter().all(|&index| index < gatherer.view.map.len);
        require!(in_range && !list.indices.is_empty(), "a list is empty, or has an index that is out of range");
        lists.add(list);
        let queue = self.shared.lock();
        lists.forget(queue.oldest().unwrap_or(self.submitted));
        self.shared.release(queue);
        Ok(())
    }

    /// Measures the batch, or the piece of one, that is to be submitted next. `None` if it has yet to be listed.
    pub fn next_batch(&self) -> Result<Option<NextBatch>> {
        let Shared { gatherer, timeline, settings, .. } = &*self.shared;
        let left = timeline.left_in_batch(self.submitted);
        if left == 0 {
            return Ok(None);
        }
        let (count, mut samples) = (left.min(settings.piece), Samples::default());
        let ticks = self.submitted..self.submitted + count;
        if gatherer.is_ragged() {
            timeline.samples(ticks.clone(), &mut samples);
        }
        let layout = gatherer.layout_of(count as usize, &samples.indices)?;
        Ok(Some(NextBatch { ticks, layout, rest: left - count }))
    }

    /// Lends the buffers for a batch, which the threads then fill.
    ///
    /// # Safety
    /// The buffers must be distinct, and must stay alive and unused until their batch is [`Status::Done`] or
    /// [`Self::cancel`] has returned `true`.
    #[allow(unsafe_code)]
    pub unsafe fn submit(&mut self, next: NextBatch, buffers: Vec<Buffer>) -> Result<()> {
        require!(next.ticks.start == self.submitted, "this is not the next batch");
        let batch = Batch::new(next.layout, buffers)?;
        self.submitted = next.ticks.end;
        let mut queue = self.shared.lock();
        queue.add_batch(next.ticks, batch);
        self.shared.release(queue);
        Ok(())
    }

    /// How far the oldest batch is.
    pub fn poll(&self) -> Status {
        self.shared.lock().poll()
    }

    /// Waits for the oldest batch, for up to about `patience`.
    pub fn wait(&mut self, patience: Duration) -> Status {
        let (shared, deadline) = (&*self.shared, Instant::now() + patience);
        let mut queue = shared.lock();
        assert!(!queue.is_empty(), "no batch was submitted");
        loop {
            if let status @ (Status::Done(_) | Status::Broken(_)) = queue.poll() {
                return status;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Status::Pending };
            if let Some(job) = shared.consumer_helps(&queue).then(|| queue.take_job()).flatten() {
                queue = self.helper.perform(shared, queue, job);
            } else {
                let since = Instant::now();
                queue.consumer_waits = true;
                queue = shared.for_consumer.wait_timeout(queue, left).unwrap_or_else(PoisonError::into_inner).0;
                queue.consumer_waits = false;
                queue.consumer_waited += since.elapsed();
            }
        }
    }

    /// Stops the threads. Returns whether all had ended within `patience`; if not, they may still write.
    pub fn cancel(&self, patience: Duration) -> bool {
        self.shared.stop(None);
        self.alive.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.cancel(Duration::ZERO);
    }
}
