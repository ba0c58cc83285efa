//! What a budget is made from. Amounts of memory are floats, since they are shared out by fractions.

use super::Io;

/// The loader's arguments that are about speed. `None` leaves the choice to the budget.
#[derive(Clone, Copy, Default)]
pub struct IoOptions {
    /// The number of threads that gather.
    pub threads: Option<usize>,
    /// The number of batches to make ahead.
    pub prefetch: Option<usize>,
    /// The most bytes that the loader may use, its share of the page cache included.
    pub memory: Option<f64>,
    /// The way to read.
    pub io: Io,
    /// The worker processes that share out the batches, the threads and the memory. With 0 the trainer's own reads.
    pub processes: usize,
    /// Whether the samples are used one by one, so that a batch need not be made whole.
    pub by_sample: bool,
}

/// What the machine has for this loader.
#[derive(Clone, Copy)]
pub struct Machine {
    /// This rank's share of the cores.
    pub cores: usize,
    /// The number of ranks on the machine. They share the page cache, but not their buffers.
    pub ranks: usize,
    /// The bytes that could hold data, the page cache included.
    pub available: f64,
    /// The bytes of page cache that this process's other loaders count on, for other data.
    pub claimed: f64,
}

/// Fields that read the same stored columns.
#[derive(Clone)]
pub struct FieldGroup {
    /// The numbers of the fields.
    pub fields: Vec<usize>,
    /// The bytes of page cache that would hold all of them.
    pub bytes: f64,
    /// The same if no sample shared a page with another. That is so for a part of a shuffled subset.
    pub unshared: f64,
}

/// How a view lies in its files.
#[derive(Clone)]
pub struct Footprint {
    /// Every field is in one group. They become resident in this order.
    pub groups: Vec<FieldGroup>,
    /// For each field, the bytes in a sample before its transforms; the mean, for a ragged one.
    pub sample_bytes: Vec<f64>,
    /// Whether neighbouring samples may lie apart.
    pub is_scattered: bool,
    /// Whether most of what lies around a sample will be read too.
    pub is_dense: bool,
}

/// The memory that batches are written to.
#[derive(Clone, Copy, Default)]
pub struct Destination {
    /// Whether it is pinned.
    pub pinned: bool,
    /// Whether the loader then copies it to a device, so that a batch is held until its copy is done.
    pub copied: bool,
}
