//! Shares out a sweep's memory.

use super::span::PAGE;
use crate::memory::HUGE_PAGE;

/// The bytes that it takes to keep track of a piece, doubled since that is needed from the opening of its load.
const PIECE_COST: u64 = 48;
/// With fewer sectors, the loads that wait for the workers would take most of the memory. More gain little.
const LEAST_SECTORS: f64 = 8.0;
const MOST_SECTORS: f64 = 96.0;
/// With fewer samples in a load, chance would make some sectors much fuller than others.
const LEAST_SAMPLES: f64 = 512.0;
/// Beside the open loads: one whose last step is running, two that the workers have, and the planning.
const OTHER_LOADS: f64 = 4.0;
const CHUNKS_IN_LOAD: f64 = 24.0;
const LEAST_BUFFER: usize = 256 << 10;

struct Reading {
    /// Of the memory, for buffers.
    share: f64,
    /// Buffers grow once there are `enough` of them, and then their number does.
    enough: usize,
    most: usize,
    largest: usize,
}

/// A disk needs buffers of a huge page more than it needs many reads at once. A network needs both.
const FROM_DISK: Reading = Reading { share: 1.0 / 16.0, enough: 3, most: 16, largest: HUGE_PAGE };
const FROM_NETWORK: Reading = Reading { share: 1.0 / 8.0, enough: 16, most: 32, largest: 8 << 20 };

/// What a sweep goes over.
#[derive(Clone, Copy, Debug)]
pub struct SweptData {
    /// The bytes that are read in a lap, at most.
    pub bytes: f64,
    /// The bytes that are kept for a sample.
    pub sample_bytes: f64,
    /// Whether each read has a long wait.
    pub is_remote: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SweepShape {
    /// The steps in a lap.
    pub sectors: usize,
    /// The memory of a complete load, and about how many samples that is.
    pub load_bytes: u64,
    pub load_samples: u64,
    /// A load grows by so many bytes at a time.
    pub chunk: usize,
    /// The threads that read, the bytes in each one's buffer, and the most in a read before it is aligned.
    pub readers: usize,
    pub buffer: usize,
    pub read: u64,
}

impl SweepShape {
    /// `None` if that is too little memory. It leaves some unused if a lap could yield more than all the data, or than
    /// `most_samples`.
    pub fn within(memory: f64, most_samples: f64, data: &SweptData, alignment: u64) -> Option<Self> {
        let Reading { share, enough, most, largest } = if data.is_remote { FROM_NETWORK } else { FROM_DISK };
        let for_reads = (memory * share) as usize;
        let buffer = 1 << (for_reads / enough).clamp(LEAST_BUFFER, largest).ilog2();
        let readers = (for_reads / buffer).clamp(2, most);
        let (in_flight, sample) = ((readers * buffer) as f64, data.sample_bytes + PIECE_COST as f64);
        let least = (LEAST_SAMPLES * sample).max(LEAST_BUFFER as f64);
        if memory <= in_flight {
            return None;
        }
        // The open loads hold a little more or less by chance, the more so the fewer samples each has.
        let for_loads = (memory - in_flight) / (1.0 + (MOST_SECTORS * sample / memory).min(1.0 / LEAST_SAMPLES).sqrt());
        // An open load is half full, and so is its last chunk.
        let per_sector = 0.5 + 0.5 / CHUNKS_IN_LOAD;
        let most_sectors = (for_loads / least - OTHER_LOADS) / per_sector;
        let sectors = (data.bytes / in_flight).clamp(LEAST_SECTORS, MOST_SECTORS).min(most_sectors).floor();
        let wanted = most_samples.min(data.bytes / data.sample_bytes) * sample / sectors;
        let load = (for_loads / (sectors * per_sector + OTHER_LOADS)).min(wanted.max(least));
        let chunk = (load / CHUNKS_IN_LOAD) as usize;
        (sectors >= LEAST_SECTORS).then_some(Self {
            sectors: sectors as usize,
            load_bytes: load as u64,
            load_samples: (load / sample) as u64,
            chunk: chunk - chunk % if chunk < HUGE_PAGE { 4096 } else { HUGE_PAGE },
            readers,
            buffer,
            read: buffer as u64 - 2 * alignment.max(PAGE),
        })
    }

    /// About how many samples a lap yields.
    pub fn lap_samples(&self) -> f64 {
        self.sectors as f64 * self.load_samples as f64
    }

    /// Longer ranges are cut, so that little is wasted at the end of a chunk.
    pub fn longest_piece(&self) -> u64 {
        (self.chunk as u64 / 8).min(self.read / 2)
    }

    /// The memory that a load needs for so many bytes, in so many ranges.
    pub fn cost(&self, bytes: u64, ranges: u64) -> u64 {
        let piece = (bytes / ranges.max(1)).min(self.longest_piece());
        bytes + bytes / self.chunk as u64 * piece + PIECE_COST * (ranges + bytes / self.longest_piece())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn stays_within_its_memory(memory in -30.0..40f64, bytes in 10.0..42f64, sample in 0.0..18f64, is_remote: bool) {
            let memory = memory.signum() * memory.abs().exp2();
            let data = SweptData { bytes: bytes.exp2(), sample_bytes: sample.exp2(), is_remote };
            if let Some(shape) = SweepShape::within(memory, f64::INFINITY, &data, 64 << 10) {
                let open = shape.sectors as u64 * (shape.load_bytes + shape.chunk as u64) / 2;
                prop_assert!((open + 4 * shape.load_bytes + (shape.readers * shape.buffer) as u64) as f64 <= memory);
                prop_assert!(shape.longest_piece() > 0);
            }
        }
    }

    #[test]
    fn leaves_memory_unused_that_would_yield_more_than_is_wanted() {
        let data = SweptData { bytes: 1e11, sample_bytes: 64.0, is_remote: false };
        let yields = |most| SweepShape::within(1e10, most, &data, 512).unwrap().lap_samples();
        assert!(yields(f64::INFINITY) > 1e8);
        assert!((0.99e7..=1e7).contains(&yields(1e7)));
    }
}
