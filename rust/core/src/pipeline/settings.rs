//! What a [`Budget`](crate::budget::Budget) chooses for a pipeline. It changes the speed and nothing else.

use crate::{
    fetch::{FieldRoutes, SweptData},
    sys::MemoryGauge,
};
use std::sync::{Arc, atomic::AtomicBool};

/// How a pipeline runs.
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
    pub routes: Arc<[FieldRoutes]>,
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
    /// How mapped data is first brought in, if that would otherwise hold up the first batches.
    pub warm_up: Option<WarmUp>,
    /// The sweep that may take the place of these routes.
    pub sweep: Option<SweepSettings>,
}

/// Loading the resident part in storage order, while direct reads serve the samples that it has not reached.
#[derive(Clone, Debug)]
pub struct WarmUp {
    /// The fields that are read so. Smaller ones are mapped from the start.
    pub fields: Vec<usize>,
    /// The bytes that reads may land in meanwhile.
    pub staging: usize,
    /// Samples this far apart lie in the same huge page or in the next.
    pub spacing: u64,
}

/// A sweep, and what it takes to tell whether it is worth it.
#[derive(Clone, Debug)]
pub struct SweepSettings {
    /// Whether it starts with the first sample, whatever the rates.
    pub is_asked_for: bool,
    /// How each field is read meanwhile. Only the smallest stay resident.
    pub routes: Arc<[FieldRoutes]>,
    /// What it goes over.
    pub data: SweptData,
    /// The most memory that it takes.
    pub memory: f64,
    /// The bytes that random reads may land in during its first lap.
    pub staging: f64,
    /// The share of its data that is resident without a sweep.
    pub resident_share: f64,
    /// Whether to free the page cache that holds that share, because its memory counts towards a limit.
    pub evicts: bool,
    /// The processes on this machine that would each sweep for themselves.
    pub sweepers: f64,
    /// Tells how much memory is left.
    pub gauge: MemoryGauge,
    /// Set while one of the budget's pipelines sweeps.
    pub is_running: Arc<AtomicBool>,
}
