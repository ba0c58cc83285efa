//! The threads that gather.
#![allow(unsafe_code)]

use super::{
    Shared,
    queue::{Job, Queue},
};
use crate::{Result, error::catch_panic, fetch::Fetched, gather::Scratch, order::Samples, sys};
use std::{
    sync::{MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    time::Instant,
};

#[derive(Default)]
pub struct Worker {
    samples: Samples,
    scratch: Scratch,
}

pub fn work(shared: &Shared) {
    let mut worker = Worker::default();
    let mut queue = shared.lock();
    while !shared.is_stopped() {
        if let Some(job) = queue.take_job() {
            queue = worker.perform(shared, queue, job);
        } else {
            queue.idle_workers += 1;
            queue = shared.for_workers.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.idle_workers -= 1;
        }
    }
}

impl Worker {
    /// Does a job that was just taken from `queue`, without holding the lock meanwhile.
    pub fn perform<'a>(&mut self, shared: &'a Shared, queue: MutexGuard<'a, Queue>, job: Job) -> MutexGuard<'a, Queue> {
        shared.release(queue);
        let (before, start) = (sys::usage(), Instant::now());
        let outcome = catch_panic(|| self.gather(shared, &job)).flatten();
        let (taken, after) = (start.elapsed(), sys::usage());
        shared.counters.disk_bytes.fetch_add(after.disk_bytes - before.disk_bytes, Relaxed);
        let (ticks, streamed) = (job.ticks.clone(), job.stream);
        drop(job);

        let mut queue = shared.lock();
        if after.major_faults > before.major_faults && !queue.cold {
            queue.cold = true;
            shared.for_fetcher.notify_one();
        }
        if after.faults == before.faults {
            queue.tuner.record(streamed, ticks.end - ticks.start, taken);
        }
        queue.finish_job(ticks, outcome);
        if queue.consumer_waits && queue.oldest_is_done() {
            shared.for_consumer.notify_one();
        }
        queue
    }

    fn gather(&mut self, shared: &Shared, job: &Job) -> Result<()> {
        job.load.as_ref().map_or(Ok(()), |load| load.failure())?;
        let count = job.ticks.end - job.ticks.start;
        let own = shared.timeline.samples(job.ticks.clone(), &mut self.samples);
        // SAFETY: the queue gives each tick to one job, and `Pipeline::submit` has the caller keep the buffers for us.
        let slices = unsafe { job.batch.slices(job.offset..job.offset + count as usize, job.stream) };
        let fetched = Fetched::new(&shared.settings.routes, job.load.as_deref(), &shared.counters);
        shared.gatherer.gather(&self.samples, own, fetched, slices, &mut self.scratch)
    }
}
