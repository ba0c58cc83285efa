//! The options and facts that Python gives, and the budget that Rust makes of them.

use crate::{
    error::{Result, named},
    gather::Gatherer,
    order::Order,
};
use pyo3::prelude::*;
use shardfeed_core::budget::{self, Destination, Refusal};
use std::{path::PathBuf, sync::atomic::Ordering::Relaxed};

#[pyclass(frozen)]
pub struct IoOptions(budget::IoOptions);

#[pymethods]
impl IoOptions {
    #[new]
    fn new(
        threads: Option<usize>,
        prefetch: Option<usize>,
        memory: Option<f64>,
        io: &str,
        processes: usize,
        by_sample: bool,
    ) -> Result<Self> {
        Ok(Self(budget::IoOptions { threads, prefetch, memory, io: named(io)?, processes, by_sample }))
    }
}

#[pyclass(frozen)]
pub struct Machine(budget::Machine);

#[pymethods]
impl Machine {
    #[new]
    #[pyo3(signature = (*, cores, ranks, available, claimed))]
    fn new(cores: usize, ranks: usize, available: f64, claimed: f64) -> Self {
        Self(budget::Machine { cores, ranks, available, claimed })
    }
}

#[pyclass(frozen)]
pub struct MemoryGauge(budget::MemoryGauge);

#[pymethods]
impl MemoryGauge {
    #[new]
    fn new(machine: PathBuf, cgroups: Vec<PathBuf>) -> Self {
        Self(budget::MemoryGauge { machine, cgroups })
    }

    fn available(&self) -> Option<u64> {
        self.0.available()
    }
}

#[pyclass(frozen)]
pub struct FieldGroup(budget::FieldGroup);

#[pymethods]
impl FieldGroup {
    #[new]
    fn new(fields: Vec<usize>, bytes: f64, unshared: f64) -> Self {
        Self(budget::FieldGroup { fields, bytes, unshared })
    }
}

#[pyclass(frozen)]
pub struct Footprint(budget::Footprint);

#[pymethods]
impl Footprint {
    #[new]
    #[pyo3(signature = (groups, sample_bytes, *, is_scattered, is_dense))]
    fn new(groups: Vec<PyRef<'_, FieldGroup>>, sample_bytes: Vec<f64>, is_scattered: bool, is_dense: bool) -> Self {
        let groups = groups.iter().map(|group| group.0.clone()).collect();
        Self(budget::Footprint { groups, sample_bytes, is_scattered, is_dense })
    }
}

#[pyclass(frozen, eq, hash, rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Need {
    Batches,
    Decoding,
    ShuffleWindow,
    ReadAhead,
}

#[pyclass(frozen, get_all)]
pub struct Shortage {
    need: Need,
    needed: f64,
    limit: f64,
}

impl From<budget::Shortage> for Shortage {
    fn from(budget::Shortage { need, needed, limit }: budget::Shortage) -> Self {
        let need = match need {
            budget::Need::Batches => Need::Batches,
            budget::Need::Decoding => Need::Decoding,
            budget::Need::ShuffleWindow => Need::ShuffleWindow,
            budget::Need::ReadAhead => Need::ReadAhead,
        };
        Self { need, needed, limit }
    }
}

#[pyclass(frozen, get_all)]
#[derive(Clone)]
pub struct Supply {
    prefetch: usize,
    burst: usize,
    spare: usize,
    ahead: usize,
    least_ahead: usize,
    copies: Option<usize>,
}

#[pyclass(weakref)]
pub struct Budget(pub budget::Budget);

#[derive(IntoPyObject)]
#[expect(clippy::large_enum_variant, reason = "it is made once, and turned into an object at once")]
pub enum Outcome {
    Budget(Budget),
    Shortage(Shortage),
}

/// A budget, or what there is too little memory for.
#[pyfunction]
#[pyo3(signature = (gatherer, order, options, machine, gauge, footprint, *, pinned, copied))]
#[expect(clippy::too_many_arguments, reason = "each is one kind of fact")]
pub fn choose_budget(
    py: Python<'_>,
    gatherer: &Gatherer,
    order: &Order,
    options: &IoOptions,
    machine: &Machine,
    gauge: &MemoryGauge,
    footprint: &Footprint,
    pinned: bool,
    copied: bool,
) -> Result<Outcome> {
    let (machine, destination) = ((machine.0, &gauge.0), Destination { pinned, copied });
    match py.detach(|| budget::Budget::new(&gatherer.0, &order.0, options.0, machine, &footprint.0, destination)) {
        Ok(budget) => Ok(Outcome::Budget(Budget(budget))),
        Err(Refusal::Memory(shortage)) => Ok(Outcome::Shortage(shortage.into())),
        Err(Refusal::Storage(error)) => Err(error.into()),
    }
}

#[pymethods]
impl Budget {
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    #[getter]
    fn supply(&self) -> Supply {
        let budget::Supply { prefetch, burst, spare, ahead, least_ahead, copies } = self.0.supply;
        Supply { prefetch, burst, spare, ahead, least_ahead, copies }
    }

    #[getter]
    fn resident(&self) -> Vec<f64> {
        self.0.resident.clone()
    }

    #[getter]
    fn resident_share(&self) -> f64 {
        self.0.resident_share
    }

    #[getter]
    fn io(&self) -> &str {
        &self.0.io
    }

    #[getter]
    fn is_sweeping(&self) -> bool {
        self.0.settings.sweep.as_ref().is_some_and(|sweep| sweep.is_running.load(Relaxed))
    }

    // The rest lets tests see, and hold back, what the pipeline is started with.

    #[getter]
    fn workers(&self) -> usize {
        self.0.settings.workers
    }

    #[getter]
    fn alignment(&self) -> u64 {
        self.0.settings.alignment
    }

    fn is_mapped(&self, field: usize) -> bool {
        !self.0.settings.routes[field].is_staged()
    }

    fn forbid_sweep(&mut self) {
        self.0.settings.sweep = None;
    }

    fn set_lookahead(&mut self, samples: u64) {
        self.0.settings.lookahead = samples;
    }
}
