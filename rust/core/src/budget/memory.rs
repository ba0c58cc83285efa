//! Shares out memory, in this order: to decoding and batches, to staging, and to the resident part.

use super::{Io, MIB, MOST_SPARE, Planner, REMOTE_STAGING, USUAL_STAGING, routes::Routes};
use crate::fetch::{FieldRoutes, Route};

/// Data that does not fit gets this share of the available memory.
const STREAMING_SHARE: f64 = 0.83;
/// What that leaves is for a validation set, which may fill memory up to this share.
const FITTING_SHARE: f64 = 0.97;
pub(super) const LEAST_STAGING: f64 = 8.0 * MIB;
/// Batches are made ahead up to so many bytes, unless the user asks for a number of them.
const USUAL_AHEAD: f64 = 64.0 * MIB;
/// Pinned batches that may be on their way to the device under `memory=`.
const MOST_COPIES: f64 = 3.0;

/// The most threads that decode, unless the user asks for more.
const MOST_DECODERS: usize = 64;

/// Something that a loader cannot do without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// One batch in the making and one to spare.
    Batches,
    /// Those two, and room for one thread to decode the largest image or block.
    Decoding,
    /// The window of a block shuffle.
    ShuffleWindow,
    /// The least staging memory.
    ReadAhead,
}

/// Says that there is too little memory.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    /// What the memory is for.
    pub need: Need,
    /// The bytes that it takes.
    pub needed: f64,
    /// The bytes that there are.
    pub limit: f64,
}

/// The memory for batches.
pub(super) struct Batches {
    /// How many are made ahead.
    pub prefetch: f64,
    /// The bytes of returned ones to allow for.
    pub spare: f64,
    /// The bytes of both kinds, and those for decoding.
    pub bytes: f64,
}

/// The memory for stored bytes.
pub(super) struct Shares {
    /// The bytes for reads to land in.
    pub staging: f64,
    /// The bytes for the resident part.
    pub resident: f64,
}

impl Planner<'_> {
    /// The threads for a view that is encoded. Decoding scales with the cores, but may take only half of the spare memory.
    pub(super) fn decoders(&self) -> usize {
        let wanted = self.options.threads.unwrap_or(self.machine.cores.min(MOST_DECODERS));
        let memory = self.options.memory.unwrap_or(self.machine.available / self.ranks());
        wanted.min(((memory - 2.0 * self.batch_bytes) / 2.0 / self.scratch) as usize).max(1)
    }

    pub(super) fn batches(&self, workers: usize) -> Result<Batches, Shortage> {
        let batch = self.batch_bytes;
        let usual = (USUAL_AHEAD / batch).floor().clamp(2.0, 2.0 * workers as f64 + 2.0);
        let most = (self.machine.available / self.ranks() / 2.0 / batch).floor().max(2.0);
        let prefetch = self.options.prefetch.map_or(usual, |asked| asked as f64).min(most);
        let scratch = workers as f64 * self.scratch;
        let of = |prefetch: f64, spare: f64| Batches {
            prefetch,
            spare: spare * batch,
            bytes: (prefetch + spare) * batch + scratch,
        };
        let Some(memory) = self.options.memory else { return Ok(of(prefetch, 2.0)) };
        if 2.0 * batch > memory {
            return Err(Shortage { need: Need::Batches, needed: 2.0 * batch, limit: memory });
        }
        if 2.0 * batch + scratch > memory {
            return Err(Shortage { need: Need::Decoding, needed: 2.0 * batch + scratch, limit: memory });
        }
        let quarter = ((memory - scratch) / 4.0 / batch).floor().max(1.0);
        // A ragged batch may be far larger than the guess, so only the one that is handed out is being copied.
        let spare = if self.destination.copied && !self.is_ragged { quarter.min(MOST_COPIES) } else { 1.0 };
        Ok(of(prefetch.min(quarter), spare))
    }

    /// Whether only the smallest fields are to be resident.
    fn streams_all(&self) -> bool {
        matches!(self.options.io, Io::Direct | Io::Sweep)
    }

    /// Whether all the data can be resident beside these batches.
    pub(super) fn fits(&self, batches: &Batches) -> bool {
        let is_small = self.data_bytes < (1.0 - STREAMING_SHARE) * self.machine.available;
        self.data_bytes <= self.room(batches.bytes, if is_small { FITTING_SHARE } else { STREAMING_SHARE })
    }

    /// The bytes for resident data within a `share` of the available ones, if each rank's buffers take `own`.
    fn room(&self, own: f64, share: f64) -> f64 {
        let available = self.machine.available;
        let shared = (share * available).min(FITTING_SHARE * available - self.machine.claimed) - self.ranks() * own;
        self.options.memory.map_or(shared, |memory| shared.min(self.processes() * (memory - own)))
    }

    /// The bytes that the resident part and a brief staging may take together.
    pub(super) fn room_beside(&self, batches: &Batches) -> f64 {
        self.room(batches.bytes, FITTING_SHARE)
    }

    /// The bytes that each process may take for itself, if so many are `resident`.
    pub(super) fn own_memory(&self, resident: f64) -> f64 {
        let (available, copies) = (self.machine.available, if self.is_remote { self.ranks() } else { 1.0 });
        let shared = (STREAMING_SHARE * available).min(FITTING_SHARE * available - self.machine.claimed);
        let own = (shared - copies * resident) / self.ranks();
        self.options.memory.map_or(own, |memory| own.min(memory - resident))
    }

    fn least_staging(&self) -> f64 {
        let Some(window) = self.window else { return LEAST_STAGING.max(2.0 * self.sample_bytes) };
        let waste = if self.footprint.is_scattered || self.skips_in_blocks { 1.35 } else { 1.1 };
        window.min(self.samples) as f64 * self.sample_bytes * waste + LEAST_STAGING
    }

    /// What is set aside for batches, where data wants all the memory.
    pub(super) fn buffers(&self, batches: &Batches) -> f64 {
        match self.options.memory {
            // For batches with one long sample.
            Some(memory) if self.is_ragged => batches.bytes.max((memory / 4.0).floor().min(MOST_SPARE)),
            _ => batches.bytes,
        }
    }

    /// For data of which some is read into staging.
    pub(super) fn shares(&self, batches: &Batches, routes: Routes) -> Result<Shares, Shortage> {
        let (least, memory, data) = (self.least_staging(), self.options.memory, self.data_bytes);
        let limit = memory.unwrap_or(STREAMING_SHARE * self.machine.available / self.ranks());
        if least + batches.bytes > limit && (self.window.is_some() || memory.is_some()) {
            let need = if self.window.is_some() { Need::ShuffleWindow } else { Need::ReadAhead };
            return Err(Shortage { need, needed: least + batches.bytes, limit });
        }
        let usual = if self.is_remote { REMOTE_STAGING } else { USUAL_STAGING };
        let wanted = if self.window.is_some() { 2.0 * least } else { usual.max(2.0 * least).min(limit / 4.0) };
        let mut staging = least.max(wanted.min(limit - batches.bytes));
        let buffers = self.buffers(batches);
        let mut resident = self.room(buffers + staging, STREAMING_SHARE);
        if self.streams_all() {
            // Labels should not cost a read each.
            return Ok(Shares { staging, resident: resident.min(data / 100.0) });
        }
        let all_staging = self.ranks() * staging;
        let is_partly_resident = 0.0 < resident && resident < data - all_staging;
        if self.window.is_some() && routes.resident == Route::Mapped && staging == wanted && is_partly_resident {
            // Resident blocks need no staging, which leaves room for more of them.
            resident /= 1.0 - all_staging / data;
            resident = resident.min(self.room(buffers + staging * (1.0 - resident / data), STREAMING_SHARE));
            staging *= 1.0 - resident / data;
        }
        Ok(Shares { staging, resident })
    }

    /// Fills `room` bytes with groups of fields, and with the first samples of one that does not fit.
    /// Returns each field's routes, and each group's resident bytes.
    pub(super) fn make_resident(&self, mut room: f64, routes: Routes) -> (Vec<FieldRoutes>, Vec<f64>) {
        let (mut by_field, mut by_group) = (vec![FieldRoutes::MAPPED; self.footprint.sample_bytes.len()], Vec::new());
        for group in &self.footprint.groups {
            let mut chosen =
                FieldRoutes { resident_samples: self.samples, resident: routes.resident, streamed: routes.resident };
            let mut bytes = group.bytes;
            if group.bytes > room {
                let share = if self.streams_all() || room <= 0.0 { 0.0 } else { room / group.unshared };
                let resident_samples = (self.samples as f64 * share) as u64;
                let resident = if resident_samples > 0 { routes.resident } else { routes.streamed };
                chosen = FieldRoutes { resident_samples, resident, streamed: routes.streamed };
                bytes = (group.unshared * resident_samples as f64 / self.samples.max(1) as f64).floor();
            }
            room -= bytes;
            by_group.push(bytes);
            group.fields.iter().for_each(|&field| by_field[field] = chosen);
        }
        (by_field, by_group)
    }
}
