//! The order, and the running pipeline.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, parse},
    view::{Feed, ragged_sizes},
};
use pyo3::prelude::*;
use shardfeed_core::{
    Process, fetch,
    order::{self, Epoch, Permutation, RankProgress, Shuffle, Tail},
    pipeline::{self, NextBatch, Status},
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

#[pyfunction]
pub fn permute(values: BorrowedBuffer, len: u64, key: u64) -> Result<Vec<u8>> {
    let mut values: Vec<u64> = values.to_vec();
    if values.iter().any(|&value| value >= len) {
        return Err(invalid("a value is out of range"));
    }
    Permutation::new(len, key).apply(&mut values);
    Ok(bytemuck::cast_slice(&values).to_vec())
}

#[pyclass(frozen)]
pub struct Weights(Arc<order::Weights>);

#[pymethods]
impl Weights {
    #[new]
    fn new(weights: BorrowedBuffer, bounds: Vec<u64>) -> Result<Self> {
        Ok(Self(order::Weights::new(weights.to_vec(), bounds)?.into()))
    }
}

#[pyclass(frozen)]
pub struct Order(order::Order);

fn stints(past: Vec<(u64, u64)>) -> Vec<RankProgress> {
    past.into_iter().map(|(ranks, turns)| RankProgress { ranks, turns }).collect()
}

#[derive(FromPyObject)]
enum ShuffleArgument<'py> {
    Samples(bool),
    Blocks((u64, u64)),
    Weighted(PyRef<'py, Weights>),
}

#[pymethods]
impl Order {
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn new(
        samples: u64,
        epoch_size: u64,
        seed: u64,
        shuffle: ShuffleArgument<'_>,
        batch: u64,
        tail: &str,
        rank: u64,
        ranks: u64,
    ) -> Result<Self> {
        let shuffle = match shuffle {
            ShuffleArgument::Samples(false) => Shuffle::None,
            ShuffleArgument::Samples(true) => Shuffle::Samples,
            ShuffleArgument::Blocks((block, window)) => Shuffle::Blocks { block, window },
            ShuffleArgument::Weighted(weights) => Shuffle::Weighted(weights.0.clone()),
        };
        let tail = match tail {
            "drop" => Tail::Drop,
            "pad" => Tail::Pad,
            _ => Tail::Even,
        };
        let order = order::Order { samples, epoch_size, seed, shuffle, batch, tail, rank, ranks };
        order.check()?;
        Ok(Self(order))
    }

    fn turns(&self, past: Vec<(u64, u64)>) -> u64 {
        Epoch::new(&self.0, 0, &stints(past)).turns()
    }
}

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
    fn late_reads(&self) -> u64 {
        self.0.late_reads.load(Relaxed)
    }
}

#[pyclass]
pub struct Pipeline {
    running: Option<pipeline::Pipeline>,
    plan: Option<NextBatch>,
    ragged: bool,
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
        feed: &Feed,
        order: &Order,
        epoch: u64,
        past: Vec<(u64, u64)>,
        settings: &str,
        counters: &Counters,
    ) -> Result<Self> {
        let (order, counters) = (order.0.clone(), counters.0.clone());
        let running =
            Some(pipeline::Pipeline::start(feed.0.clone(), order, epoch, stints(past), parse(settings)?, counters)?);
        Ok(Self { running, plan: None, ragged: feed.0.is_ragged(), lent: VecDeque::new(), process: Process::current() })
    }

    fn plan(&mut self, py: Python<'_>) -> Result<(usize, Vec<Vec<u64>>)> {
        let (ragged, running) = (self.ragged, self.running()?);
        let plan = if ragged { py.detach(|| running.plan()) } else { running.plan() }?;
        let plan = self.plan.insert(plan);
        Ok((plan.samples(), ragged_sizes(&plan.layouts)))
    }

    #[allow(unsafe_code)]
    fn submit(&mut self, buffers: Vec<BorrowedBuffer>) -> Result<()> {
        let plan = self.plan.take().ok_or_else(|| invalid("no batch is planned"))?;
        let raw = buffers.iter().map(BorrowedBuffer::writable).collect::<Result<_>>()?;
        // SAFETY: `lent` keeps them until the batch is done or the threads have ended, or else for ever. The package
        // passes fresh ones, and hands them out only after `wait`.
        unsafe { self.running()?.submit(plan, raw)? };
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
