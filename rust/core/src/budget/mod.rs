//! Decides how a loader reads: its threads, its buffers, its routes, and which samples stay in memory.
//!
//! The caller gives the user's options and the facts of the machine. Nothing that is chosen here changes a value.

mod decoding;
mod facts;
mod memory;
mod remote;
mod routes;
mod shortcuts;

pub use crate::sys::MemoryGauge;
pub use facts::{Destination, FieldGroup, Footprint, IoOptions, Machine};
pub use memory::{Need, Shortage};
pub use routes::Io;

use crate::{
    Error,
    fetch::{FieldRoutes, REMOTE_GAP, Route, SMALL_DIRECT_READ},
    gather::{BufferSpec, Content, Gatherer},
    order::{Order, Shuffle},
    pipeline::{Settings, WarmUp},
};
use decoding::Decoding;
use memory::{Batches, Shares};
use routes::Routes;

const MIB: f64 = (1 << 20) as f64;
const USUAL_STAGING: f64 = 128.0 * MIB;
/// Enough for 32 of the largest requests.
const REMOTE_STAGING: f64 = 512.0 * MIB;
/// The most bytes of returned batches that are kept for reuse.
const MOST_SPARE: f64 = 256.0 * MIB;
/// Ranges this far apart are read together in a random order.
const RANDOM_GAP: u64 = 4 << 10;
/// The same in any other order.
const ORDERED_GAP: u64 = 64 << 10;
/// Batches smaller than this are handed over so often that a context switch for each would show.
const SMALL_BATCH: f64 = 4.0 * MIB;
/// Samples that are used one by one are made about so many bytes at a time, which stay in the processor's cache.
const PIECE: f64 = MIB / 2.0;
/// Random reads smaller than this are bound by their number, and need a deeper queue.
const SMALL_READ: f64 = MIB / 4.0;
/// Direct reads of samples up to this size are started in groups, even once they are aligned at both ends.
const GROUPED_SAMPLE: f64 = (SMALL_DIRECT_READ - (8 << 10)) as f64;

/// How one loader runs.
#[derive(Clone, Debug)]
pub struct Budget {
    /// What its pipelines are started with.
    pub settings: Settings,
    /// How its consumer lends buffers.
    pub supply: Supply,
    /// The bytes of page cache that it counts on, for each group of the footprint.
    pub resident: Vec<f64>,
    /// The share of the data that is resident.
    pub resident_share: f64,
    /// The routes in use, by the names that `io=` has for them.
    pub io: String,
}

/// How far ahead a pipeline is supplied with buffers.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// The number of batches to make ahead.
    pub prefetch: usize,
    /// Further batches to start together with one, when the trainer is the slower side.
    pub burst: usize,
    /// The bytes of returned buffers to keep.
    pub spare: usize,
    /// Ragged batches are made ahead only while they take at most so many bytes.
    pub ahead: usize,
    /// So many of them are made ahead whatever they take.
    pub least_ahead: usize,
    /// How many batches' copies to the device may be unfinished, if that is bounded.
    pub copies: Option<usize>,
}

/// Why there is no budget.
#[derive(Debug)]
pub enum Refusal {
    /// There is too little memory.
    Memory(Shortage),
    /// A file failed, or its file system cannot read as was asked.
    Storage(Error),
}

/// The facts, and what follows from them before anything is chosen.
struct Planner<'a> {
    options: IoOptions,
    machine: Machine,
    gauge: &'a MemoryGauge,
    footprint: &'a Footprint,
    destination: Destination,
    samples: u64,
    is_ragged: bool,
    is_remote: bool,
    /// Whether consecutive samples lie anywhere.
    is_random: bool,
    /// Whether they become known only a few batches ahead.
    is_listed: bool,
    /// The samples that a block shuffle mixes at a time.
    window: Option<u64>,
    /// Whether a window takes only some samples of each block, and whether other processes here take the rest.
    skips_in_blocks: bool,
    shares_blocks: bool,
    /// The most samples that are made at once.
    piece: u64,
    /// The bytes that are read for one sample, allocated for one batch, and cached for the whole view.
    sample_bytes: f64,
    batch_bytes: f64,
    data_bytes: f64,
    /// The bytes that each thread needs for decoding, if anything is encoded.
    scratch: f64,
}

impl Budget {
    /// Chooses for a loader that takes `gatherer`'s samples in this `order`. It may cost a read from each store.
    pub fn new(
        gatherer: &Gatherer,
        order: &Order,
        options: IoOptions,
        (machine, gauge): (Machine, &MemoryGauge),
        footprint: &Footprint,
        destination: Destination,
    ) -> Result<Self, Refusal> {
        let decoding = Decoding::of(gatherer, &footprint.sample_bytes).map_err(Refusal::Storage)?;
        let bytes_of = |samples: u64| batch_bytes(gatherer, samples as f64, footprint, &decoding, destination);
        let piece = if options.by_sample { ((PIECE / bytes_of(1)) as u64).max(1) } else { u64::MAX };
        // Each worker process plans as one more rank would, with its share of what the loader may use.
        let processes = options.processes.max(1);
        let is_mixed = matches!(order.shuffle, Shuffle::Mixed(_));
        let is_alone = order.is_random() || footprint.is_scattered && !footprint.is_dense;
        let bytes_read = |(&sample, &block): (&f64, &f64)| if is_alone { sample.max(block) } else { sample };
        let planner = Planner {
            options: IoOptions {
                threads: options.threads.map(|threads| (threads / processes).max(1)),
                memory: options.memory.map(|memory| memory / processes as f64),
                ..options
            },
            machine: Machine { cores: (machine.cores / processes).max(1), ranks: machine.ranks * processes, ..machine },
            gauge,
            footprint,
            destination,
            samples: order.samples,
            is_ragged: gatherer.is_ragged(),
            is_remote: gatherer.view.is_remote,
            is_random: order.is_random(),
            is_listed: matches!(order.shuffle, Shuffle::Listed),
            window: order.window().map(|turns| turns.div_ceil(processes as u64)),
            skips_in_blocks: processes > 1 || is_mixed,
            shares_blocks: order.window().is_some() && (processes > 1 || (is_mixed && machine.ranks > 1)),
            piece,
            sample_bytes: footprint.sample_bytes.iter().zip(&decoding.blocks).map(bytes_read).sum(),
            batch_bytes: bytes_of(order.largest_batch().min(piece)),
            scratch: decoding.scratch,
            data_bytes: footprint.groups.iter().fold(0.0, |bytes, group| bytes + group.bytes),
        };
        match planner.budget(gatherer) {
            Ok(budget) if options.io == Io::Sweep && budget.settings.sweep.is_none() => {
                Planner { options: IoOptions { io: Io::Auto, ..planner.options }, ..planner }.budget(gatherer)
            }
            chosen => chosen,
        }
    }
}

/// The memory that a batch's fields take. For ragged ones it is a guess that allows for padding.
fn batch_bytes(
    gatherer: &Gatherer,
    samples: f64,
    footprint: &Footprint,
    decoding: &Decoding,
    destination: Destination,
) -> f64 {
    let sample_bytes = |buffer: &BufferSpec| match buffer.content {
        Content::Values(field) if buffer.sample_shape.contains(&None) => {
            let stored = gatherer.view.selections[field][0].column().field.dtype;
            let cast = footprint.sample_bytes[field] * buffer.dtype.size() as f64 / stored.size() as f64;
            2.0 * decoding.output_bytes[field].unwrap_or(cast)
        }
        Content::Values(_) | Content::Lengths(_) => {
            buffer.sample_shape.iter().flatten().fold(buffer.dtype.size() as f64, |bytes, &len| bytes * len as f64)
        }
        Content::Mask(field) => {
            let element = gatherer.view.selections[field][0].column().field.unit_bytes();
            2.0 * decoding.output_bytes[field].unwrap_or(footprint.sample_bytes[field]) / element as f64
        }
        Content::Index | Content::Valid | Content::Draw => 0.0,
    };
    let sizes = gatherer.buffers().iter().map(|buffer| (samples * sample_bytes(buffer)).floor());
    // torch rounds each buffer up to a power of two, and the pool by an eighth.
    let allocated: f64 = match destination.pinned {
        true => sizes.map(|size| size.log2().ceil().exp2()).sum(),
        false => (sizes.sum::<f64>() * 9.0 / 8.0).floor(),
    };
    allocated.max(1.0)
}

impl Planner<'_> {
    fn ranks(&self) -> f64 {
        self.machine.ranks as f64
    }

    fn processes(&self) -> f64 {
        self.options.processes.max(1) as f64
    }

    fn has_small_batches(&self) -> bool {
        self.batch_bytes < SMALL_BATCH && self.scratch == 0.0
    }

    fn has_small_reads(&self) -> bool {
        self.is_random && self.sample_bytes < SMALL_READ
    }

    fn workers(&self) -> usize {
        let cores = self.machine.cores;
        if self.scratch > 0.0 {
            return self.decoders();
        }
        self.options.threads.unwrap_or(if self.has_small_batches() { (cores - 1).clamp(1, 8) } else { cores.min(16) })
    }

    fn budget(&self, gatherer: &Gatherer) -> Result<Budget, Refusal> {
        let batches = self.batches(self.workers()).map_err(Refusal::Memory)?;
        let fits = !self.is_remote && self.options.io != Io::Sweep && self.fits(&batches);
        let streams = !fits || self.may_warm_up();
        let mut routes = Routes::choose(&gatherer.view.stores(), self.options.io, streams).map_err(Refusal::Storage)?;
        if self.shares_blocks && !fits && matches!(self.options.io, Io::Auto | Io::Pread) {
            // So that the disk gives each block once. That evicts a mapped part, which would come back in huge pages.
            (routes.resident, routes.streamed) = (Route::Cached, Route::Cached);
        }
        let shares = if routes.resident == Route::Mapped && (fits || routes.streamed == Route::Mapped) {
            Shares { staging: 0.0, resident: self.data_bytes }
        } else {
            self.shares(&batches, routes).map_err(Refusal::Memory)?
        };
        let (by_field, resident) = match self.is_remote {
            true => self.download_small_fields(&gatherer.view, shares.resident),
            false => self.make_resident(shares.resident, routes),
        };
        let (staging, resident_bytes) = (shares.staging.floor(), resident.iter().fold(0.0, |sum, bytes| sum + bytes));
        let warm_up = self.warm_up(&batches, routes, &resident, staging);
        let sweep = self.sweep(&gatherer.view, &batches, routes, (&by_field, &resident), staging).filter(|_| !fits);
        let taken = match sweep {
            Some(_) => self.own_memory(0.0) - self.buffers(&batches),
            None => staging + resident_bytes / self.processes(),
        } + self.workers() as f64 * self.scratch;
        Ok(Budget {
            io: self.options.io.describe(&by_field, self.is_remote),
            settings: Settings { sweep, ..self.settings(routes, by_field, staging, fits, warm_up) },
            supply: self.supply(&batches, taken),
            resident,
            resident_share: if self.data_bytes > 0.0 { resident_bytes / self.data_bytes } else { 1.0 },
        })
    }

    fn settings(
        &self,
        routes: Routes,
        by_field: Vec<FieldRoutes>,
        staging: f64,
        fits: bool,
        warm_up: Option<WarmUp>,
    ) -> Settings {
        let (io, sample) = (self.options.io, self.sample_bytes);
        let ahead = if staging > 0.0 { staging } else { USUAL_STAGING };
        // A load of small requests is not to take seconds.
        let (most_in_load, loads_ahead) = match (self.is_random, self.is_remote) {
            (false, _) => (65536, 32),
            (true, false) => (1024, 32),
            (true, true) => (128, 16),
        };
        let load_samples = (((4.0 * MIB).min(ahead / 8.0) / sample) as u64).clamp(1, most_in_load);
        let (small_reads, most_ahead) = (self.has_small_reads(), (32 * load_samples).min(loads_ahead * most_in_load));
        let only_direct_reads =
            routes.streamed == Route::Direct && (routes.resident == Route::Mapped || io == Io::Direct);
        let grouped = only_direct_reads && sample <= GROUPED_SAMPLE;
        // Beside small reads, loading a resident part in whole pages would hold up the first batches for seconds.
        let worth_loading = fits || warm_up.is_some() || !(io == Io::Mmap || small_reads);
        // What is downloaded for an epoch that never comes has been paid for.
        let most_ahead = if self.is_remote { self.samples.clamp(load_samples, most_ahead) } else { most_ahead };
        // The main thread of a worker process counts as one of those that gather.
        let is_worker = self.options.processes > 0;
        Settings {
            workers: self.workers() - usize::from(is_worker),
            consumer_helps: is_worker || self.has_small_batches(),
            piece: self.piece,
            whole_pages: routes.resident == Route::Mapped && self.footprint.is_dense && worth_loading,
            routes: by_field.into(),
            readers: match (self.is_remote, small_reads && !grouped) {
                (true, true) => 128,
                (true, false) | (false, true) => 64,
                (false, false) => 16,
            },
            staging: staging as usize,
            load_samples,
            lookahead: self.window.unwrap_or(((ahead / sample) as u64).clamp(load_samples, most_ahead)),
            alignment: routes.alignment,
            gap: match (self.is_remote, self.is_random) {
                (true, false) => REMOTE_GAP,
                (true, true) | (false, false) => ORDERED_GAP,
                (false, true) => RANDOM_GAP,
            },
            warm_up,
            sweep: None,
        }
    }

    /// Staging, the resident part and decoding have `taken` so many bytes.
    fn supply(&self, batches: &Batches, taken: f64) -> Supply {
        let (batch, prefetch) = (self.batch_bytes, batches.prefetch);
        // torch rounds a pinned buffer up to as much as twice its size.
        let rounding = if self.destination.pinned { 2.0 } else { 1.0 };
        if let Some(memory) = self.options.memory {
            // torch keeps freed pinned blocks of every size, and the smaller sizes add up to as much as the largest.
            let unused = (memory - taken - batches.spare) / if self.destination.pinned { 2.0 } else { 1.0 };
            return Supply {
                prefetch: prefetch as usize,
                burst: 0,
                spare: batches.spare as usize,
                ahead: ((prefetch * batch).max(unused) / rounding) as usize,
                least_ahead: 0,
                copies: self.destination.copied.then_some((batches.spare / batch) as usize),
            };
        }
        // A burst comes out of the spare buffers, and only where memory is plentiful and the user has set no bound.
        let plentiful =
            self.data_bytes + self.machine.claimed + self.ranks() * MOST_SPARE < self.machine.available / 2.0;
        let may_burst = plentiful && self.options.prefetch.is_none();
        let burst = if may_burst { ((MOST_SPARE / batch).floor() - 1.0).clamp(0.0, 3.0) } else { 0.0 };
        Supply {
            prefetch: prefetch as usize,
            burst: burst as usize,
            spare: batches.spare.max(MOST_SPARE.min(32.0 * batch)) as usize,
            ahead: (((prefetch + burst) * batch).max(MOST_SPARE) / rounding) as usize,
            least_ahead: if self.options.prefetch.is_some() { prefetch as usize } else { 2 },
            copies: None,
        }
    }
}
