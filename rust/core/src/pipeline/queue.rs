//! The state that a pipeline's threads share under one lock: which samples are asked for, staged, taken and done.

use super::tuner::Tuner;
use crate::{Error, Result, fetch::StagedBytes, gather::Batch};
use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

/// A batch is shared out in jobs that are each about the work of copying this many bytes.
const JOB: u64 = 2 << 20;

#[derive(Default)]
pub struct Queue {
    /// Submitted and not yet handed back.
    batches: VecDeque<PendingBatch>,
    /// Each load, with the tick at which it ends.
    loads: VecDeque<(u64, Arc<StagedBytes>)>,
    /// Whether the samples after those wait for a load. If not, they are all mapped.
    pub needs_loads: bool,
    /// The first tick that no job has taken.
    pub taken: u64,
    /// Whether mapped data has been coming from the disk, so that it is worth asking for ahead.
    pub cold: bool,
    any_done: bool,
    pub tuner: Tuner,
    pub idle_workers: usize,
    pub consumer_waits: bool,
    /// For how long it has, in all.
    pub consumer_waited: Duration,
    /// The fetcher sleeps until `taken` gets here.
    pub fetcher_waits_for: Option<u64>,
    /// Why the threads stopped by themselves, if they did.
    pub failure: Option<Error>,
}

struct PendingBatch {
    ticks: Range<u64>,
    batch: Arc<Batch>,
    per_job: u64,
    stream: bool,
    unfinished: u64,
    /// With the tick of its job, so that the earliest is the one reported.
    error: Option<(u64, Error)>,
}

/// How far the oldest batch is.
pub enum Status {
    /// The threads are still at work on it.
    Pending,
    /// It has ended, well or not, and its buffers are the caller's again.
    Done(Result<()>),
    /// It may never be done. Threads may still write to its buffers, until the pipeline has been cancelled.
    Broken(Error),
}

/// Some samples of one batch and one load.
pub struct Job {
    pub ticks: Range<u64>,
    /// The first sample's place in the batch.
    pub offset: usize,
    pub batch: Arc<Batch>,
    /// Whether to write around the cache.
    pub stream: bool,
    pub load: Option<Arc<StagedBytes>>,
}

impl Queue {
    pub fn new(needs_loads: bool, cold: bool) -> Self {
        Self { needs_loads, cold, ..Self::default() }
    }

    /// Whether jobs have been done, and lately without waiting for the disk.
    pub fn is_warm(&self) -> bool {
        self.any_done && !self.cold
    }

    pub fn add_batch(&mut self, ticks: Range<u64>, batch: Batch) {
        let samples = ticks.end - ticks.start;
        let per_job = samples.div_ceil((batch.layout.cost / JOB).max(1));
        let stream = self.tuner.choose(batch.bytes());
        self.batches.push_back(PendingBatch {
            ticks,
            batch: Arc::new(batch),
            per_job,
            stream,
            unfinished: samples,
            error: None,
        });
    }

    pub fn add_load(&mut self, end: u64, load: StagedBytes) {
        self.loads.push_back((end, Arc::new(load)));
    }

    /// Whether the reads are barely ahead of the workers.
    pub fn is_starved(&self) -> bool {
        self.loads.get(1).is_none_or(|(_, load)| !load.is_ready())
    }

    pub fn has_job(&self) -> bool {
        self.batches.back().is_some_and(|pending| self.taken < pending.ticks.end)
            && self.loads.front().map_or(!self.needs_loads, |(_, load)| load.is_ready())
    }

    pub fn take_job(&mut self) -> Option<Job> {
        if !self.has_job() {
            return None;
        }
        let (start, pending) = (self.taken, &self.batches[self.batch_of(self.taken)]);
        let mut end = pending.ticks.end.min(start + pending.per_job);
        let load = self.loads.front().cloned().map(|(load_end, load)| {
            if load_end <= end {
                end = load_end;
                self.loads.pop_front();
            }
            load
        });
        self.taken = end;
        Some(Job {
            ticks: start..end,
            offset: (start - pending.ticks.start) as usize,
            batch: pending.batch.clone(),
            stream: pending.stream,
            load,
        })
    }

    fn batch_of(&self, tick: u64) -> usize {
        self.batches.partition_point(|pending| pending.ticks.end <= tick)
    }

    pub fn finish_job(&mut self, ticks: Range<u64>, outcome: Result<()>) {
        self.any_done = true;
        let pending = self.batch_of(ticks.start);
        let pending = &mut self.batches[pending];
        pending.unfinished -= ticks.end - ticks.start;
        if let Err(error) = outcome
            && pending.error.as_ref().is_none_or(|(tick, _)| ticks.start < *tick)
        {
            pending.error = Some((ticks.start, error));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The first tick of the oldest batch.
    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|pending| pending.ticks.start)
    }

    pub fn oldest_is_done(&self) -> bool {
        self.batches.front().is_some_and(|pending| pending.unfinished == 0)
    }

    /// Says how far the oldest batch is, and removes it if it is done.
    pub fn poll(&mut self) -> Status {
        match self.oldest_is_done().then(|| self.batches.pop_front()).flatten() {
            Some(pending) => Status::Done(pending.error.map_or(Ok(()), |(_, error)| Err(error))),
            None => self.failure.clone().map_or(Status::Pending, Status::Broken),
        }
    }
}
