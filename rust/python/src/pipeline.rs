//! The running pipeline.

use crate::{
    budget::Budget,
    buffer::BorrowedBuffer,
    error::{Result, invalid},
    gather::{BatchLayout, Gatherer},
    order::{Order, RankProgress, unwrap_past},
};
use pyo3::prelude::*;
use shardfeed_core::{
    Process, fetch,
    pipeline::{self, List, NextBatch, Share, Status},
};
use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// Signals are checked this often during a wait.
const SLICE: Duration = Duration::from_millis(20);
/// A thread that takes longer than this to stop is taken to hang in a read.
const HUNG: Duration = Duration::from_secs(2);

#[pyclass(frozen)]
#[derive(Default)]
pub struct Counters(Arc<fetch::Counters>);

#[pymethods]
impl Counters {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn disk_bytes(&self) -> u64 {
        self.0.disk_bytes.load(Relaxed)
    }

    #[getter]
    fn swept_bytes(&self) -> u64 {
        self.0.swept_bytes.load(Relaxed)
    }

    /// For what worker processes have read.
    fn add(&self, disk_bytes: u64, swept_bytes: u64, late_reads: u64) {
        self.0.swept_bytes.fetch_add(swept_bytes, Relaxed);
        self.0.disk_bytes.fetch_add(disk_bytes, Relaxed);
        self.0.late_reads.fetch_add(late_reads, Relaxed);
    }

    #[getter]
    fn late_reads(&self) -> u64 {
        self.0.late_reads.load(Relaxed)
    }
}

#[pyclass]
pub struct Pipeline {
    running: Option<pipeline::Pipeline>,
    next: Option<NextBatch>,
    ragged: bool,
    /// The latest, which serves again while batches have the same shapes.
    layout: Option<Py<BatchLayout>>,
    /// The buffers of each batch in flight.
    lent: VecDeque<Vec<BorrowedBuffer>>,
    process: Process,
}

impl Pipeline {
    fn running(&mut self) -> Result<&mut pipeline::Pipeline> {
        // The package starts anew in a child, but a signal handler can fork after it has looked.
        if !self.process.is_current() {
            return Err(invalid("the process was forked while it was getting a batch. Ask for the batch again."));
        }
        self.running.as_mut().ok_or_else(|| invalid("the loader is closed"))
    }

    fn stop(&mut self, wait: impl FnOnce(&pipeline::Pipeline) -> bool) {
        let Some(running) = self.running.take() else { return };
        if !self.process.is_current() {
            // The threads did not survive the fork, and may have left a lock held.
            mem::forget(running);
        } else if !wait(&running) {
            mem::forget(mem::take(&mut self.lent));
        }
        self.lent.clear();
    }
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(
        gatherer: &Gatherer,
        order: &Order,
        epoch: u64,
        past: Vec<PyRef<'_, RankProgress>>,
        share: (u64, u64),
        budget: &Budget,
        counters: &Counters,
    ) -> Result<Self> {
        let (order, settings, counters) = (order.0.clone(), budget.0.settings.clone(), counters.0.clone());
        let (past, share) = (unwrap_past(&past), Share { number: share.0, of: share.1 });
        let running = pipeline::Pipeline::start(gatherer.0.clone(), order, epoch, past, share, settings, counters)?;
        Ok(Self {
            running: Some(running),
            next: None,
            ragged: gatherer.0.is_ragged(),
            layout: None,
            lent: VecDeque::new(),
            process: Process::current(),
        })
    }

    fn add(&mut self, indices: BorrowedBuffer, position: u64, own: usize) -> Result<()> {
        Ok(self.running()?.add(List { indices: indices.to_vec(), position, own })?)
    }

    /// The layout of the batch that is to be submitted next, unless it has yet to be listed.
    fn next_layout(&mut self, py: Python<'_>) -> Result<Option<Py<BatchLayout>>> {
        let (ragged, running) = (self.ragged, self.running()?);
        let next = if ragged { py.detach(|| running.next_batch()) } else { running.next_batch() }?;
        let Some(next) = next else { return Ok(None) };
        let is_alike = |last: &BatchLayout| (last.samples, last.rest) == (next.layout.samples, next.rest);
        let layout = match self.layout.take() {
            Some(last) if !ragged && is_alike(last.get()) => last,
            _ => Py::new(py, BatchLayout::new(py, &next.layout, next.rest)?)?,
        };
        self.next = Some(next);
        Ok(Some(self.layout.insert(layout).clone_ref(py)))
    }

    #[allow(unsafe_code)]
    fn submit(&mut self, buffers: Vec<BorrowedBuffer>) -> Result<()> {
        let next = self.next.take().ok_or_else(|| invalid("no batch has been measured"))?;
        let raw = buffers.iter().map(BorrowedBuffer::writable).collect::<Result<_>>()?;
        // SAFETY: `lent` keeps them until the batch is done or the threads have ended, or else for ever. The package
        // passes fresh ones, and hands them out only after `wait`.
        unsafe { self.running()?.submit(next, raw)? };
        self.lent.push_back(buffers);
        Ok(())
    }

    /// Returns the seconds waited, or `None` if the batch is not done and `block` is false.
    fn wait(&mut self, py: Python<'_>, block: bool) -> Result<Option<f64>> {
        let (mut status, mut waited) = (self.running()?.poll(), Duration::ZERO);
        loop {
            match status {
                Status::Done(outcome) => {
                    self.lent.pop_front();
                    return Ok(outcome.map(|()| Some(waited.as_secs_f64()))?);
                }
                Status::Broken(error) => return Err(error.into()),
                Status::Pending if !block => return Ok(None),
                Status::Pending => py.check_signals()?,
            }
            let (running, start) = (self.running()?, Instant::now());
            status = py.detach(|| running.wait(SLICE));
            waited += start.elapsed();
        }
    }

    fn close(&mut self, py: Python<'_>) {
        self.stop(|running| py.detach(|| running.cancel(HUNG)));
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop(|running| running.cancel(HUNG));
    }
}
