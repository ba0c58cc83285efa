//! Runs the stages on threads. The consumer measures a batch, lends buffers for it, and later waits for it, in order.

mod fetcher;
mod lists;
mod queue;
#[cfg(test)]
mod tests;
mod timeline;
mod tuner;
mod workers;

pub use lists::List;
pub use queue::Status;
pub use timeline::Share;

use crate::{
    Error, Result,
    error::{catch_panic, require},
    fetch::{Counters, FieldRoutes, Groups, Reads, Staging},
    gather::{Batch, BatchLayout, Buffer, Gatherer},
    order::{Order, RankProgress, Samples},
    sys, waiting,
};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use queue::Queue;
use std::{
    ops::Range,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};
use timeline::Timeline;
use workers::Worker;

/// How a pipeline runs, as a [`Budget`](crate::budget::Budget) has chosen. These change the speed and nothing else.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of threads that gather. With none, the consumer does it all.
    pub workers: usize,
    /// Whether the consumer gathers while it waits, which saves two context switches a batch.
    pub consumer_helps: bool,
    /// The most samples that are made at once. A larger batch is handed over in pieces.
    pub piece: u64,
    /// Whether mapped data is loaded in whole huge pages, and not just where it is needed.
    pub whole_pages: bool,
    /// How each field is read.
    pub routes: Vec<FieldRoutes>,
    /// The number of threads that read.
    pub readers: usize,
    /// The bytes that reads may land in.
    pub staging: usize,
    /// The number of samples whose reads are planned at a time.
    pub load_samples: u64,
    /// How many samples ahead of the workers a load may start.
    pub lookahead: u64,
    /// What the offsets, lengths and buffers of direct reads are multiples of.
    pub alignment: u64,
    /// Ranges this many bytes apart, or fewer, are read together.
    pub gap: u64,
}

struct Shared {
    gatherer: Arc<Gatherer>,
    timeline: Timeline,
    settings: Settings,
    counters: Arc<Counters>,
    staging: Arc<Staging>,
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
            counters,
            staging: Staging::new(settings.staging),
            settings,
            queue: Mutex::new(Queue::new(staged, cold)),
            for_workers: Condvar::new(),
            for_consumer: Condvar::new(),
            for_fetcher: Condvar::new(),
            stopped: Arc::default(),
        });
        let (token, alive) = crossbeam_channel::bounded(0);
        let pipeline = Self { shared, submitted: 0, helper: Worker::default(), alive };
        let reads = if staged { Some(pipeline.spawn_readers(&token)?) } else { None };
        pipeline.spawn("sf-fetch", &token, move |shared| fetcher::fetch(shared, reads))?;
        for _ in 0..pipeline.shared.settings.workers {
            pipeline.spawn("sf-gather", &token, |shared| {
                sys::yield_to_waker();
                workers::work(shared);
            })?;
        }
        Ok(pipeline)
    }

    fn spawn(&self, name: &str, token: &Sender<()>, body: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let (shared, token) = (self.shared.clone(), token.clone());
        let started = thread::Builder::new().name(name.into()).spawn(move || {
            waiting::obey(shared.stopped.clone());
            if let Err(error) = catch_panic(|| body(&shared)) {
                shared.stop(Some(error));
            }
            drop((shared, token));
        });
        started.map(drop).map_err(|cause| Error::io("start the thread", name.as_ref(), cause))
    }

    fn spawn_readers(&self, token: &Sender<()>) -> Result<Groups> {
        // The readers may hold as many files again beyond those kept open, and a process may have several loaders.
        let share = (sys::descriptor_limit() / 10).max(2);
        let reads = Arc::new(Reads::new(share.min(4096), self.shared.counters.clone()));
        let (sender, receiver) = crossbeam_channel::unbounded();
        let readers = self.shared.settings.readers.min(share);
        for _ in 0..readers {
            let (reads, receiver) = (reads.clone(), receiver.clone());
            self.spawn("sf-read", token, move |shared| fetcher::read(shared, &reads, &receiver))?;
        }
        Ok(Groups::new(sender, share / readers))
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
                queue.consumer_waits = true;
                queue = shared.for_consumer.wait_timeout(queue, left).unwrap_or_else(PoisonError::into_inner).0;
                queue.consumer_waits = false;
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
