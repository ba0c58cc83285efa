//! Which sample comes when: a pure function of the settings, the epoch and the position.
//!
//! An epoch is a row of *positions*, the same for any number of ranks. [`Epoch`] maps each of a rank's *turns* to a
//! position, and [`Order`] maps a position to a sample's index.

mod buckets;
mod cycle;
mod epoch;
mod mix;
mod permutation;
mod weights;

pub use buckets::{Batching, BucketBatch, BucketEpoch, Buckets};
pub use epoch::{Epoch, RankProgress, Window};
pub use mix::{Interleaving, Mix, Part, PartOrder};
pub use permutation::Permutation;
pub use weights::Weights;

use crate::{
    Result,
    error::require,
    format::MAX_ROWS,
    hash::{self, Purpose},
};
use cycle::Cycle;
use mix::PartScratch;
use permutation::Recent;
use std::sync::Arc;

/// Saved states name this. Any change to what comes when needs a new one, with the old kept beside it.
pub const VERSION: u32 = 1;

/// How positions are mapped to samples.
#[derive(Clone, Debug)]
pub enum Shuffle {
    /// In storage order.
    None,
    /// By a uniform permutation.
    Samples,
    /// Blocks of `block` consecutive samples in random order, mixed within windows of at most `window` samples.
    Blocks {
        /// The samples in a block.
        block: u64,
        /// The most samples in a window.
        window: u64,
    },
    /// By draws with replacement.
    Weighted(Arc<Weights>),
    /// As steps of a mix's stream. In place of its number, an epoch then has the step at which it starts.
    Mixed(Arc<Mix>),
    /// Not at all: the caller lists each batch for the pipeline. `batch` is then only a typical size.
    Listed,
}

/// What becomes of samples that do not fill a batch on every rank.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tail {
    /// A short batch, with fewer repeats than there are ranks.
    Even,
    /// They are left out.
    Drop,
    /// The last batch is filled with repeats.
    Pad,
}

/// All that decides which samples one rank gets.
#[derive(Clone)]
pub struct Order {
    /// The number of samples in the view.
    pub samples: u64,
    /// The number of positions in an epoch, over all ranks.
    pub epoch_size: u64,
    /// With the epoch, it decides the shuffle and the draws of transforms.
    pub seed: u64,
    /// How positions are mapped to samples.
    pub shuffle: Shuffle,
    /// The samples in a batch, on each rank.
    pub batch: u64,
    /// What becomes of the last samples of an epoch.
    pub tail: Tail,
    /// This rank's number.
    pub rank: u64,
    /// The number of ranks.
    pub ranks: u64,
}

/// Some samples of an epoch.
#[derive(Default)]
pub struct Samples {
    /// Each sample's index in the view.
    pub indices: Vec<u64>,
    positions: Vec<u64>,
    draws: u64,
    outer: Recent,
    window: Recent,
    parts: Vec<PartScratch>,
}

impl Samples {
    /// These indices, outside any epoch.
    pub fn listed(indices: Vec<u64>) -> Self {
        Self { positions: vec![0; indices.len()], indices, ..Self::default() }
    }

    /// Empties it, for samples of this epoch.
    pub(crate) fn begin(&mut self, seed: u64, epoch: u64) {
        self.draws = hash::key(Purpose::Draws, &[seed, epoch]);
        self.indices.clear();
        self.positions.clear();
    }

    /// Adds samples that come at consecutive positions.
    pub(crate) fn extend(&mut self, indices: &[u64], position: u64) {
        self.indices.extend_from_slice(indices);
        self.positions.extend((0..indices.len() as u64).map(|offset| position.wrapping_add(offset)));
    }

    /// The randomness of a sample's transforms. It hangs on the position, so not on the rank or the thread.
    #[inline]
    pub fn draw(&self, sample: usize) -> u64 {
        hash::nth(self.draws, self.positions[sample])
    }
}

impl Order {
    /// Fails if the members are out of range, or contradict each other.
    pub fn check(&self) -> Result<()> {
        let sizes =
            self.samples <= MAX_ROWS && self.epoch_size <= MAX_ROWS && (self.samples > 0 || self.epoch_size == 0);
        require!(sizes, "an epoch cannot hold {} of {} samples", self.epoch_size, self.samples);
        require!(self.rank < self.ranks && self.ranks < 1 << 24, "there is no rank {} of {}", self.rank, self.ranks);
        require!((1..1 << 36).contains(&self.batch), "a batch cannot hold {} samples", self.batch);
        match &self.shuffle {
            Shuffle::Blocks { block, window } => require!(*block > 0 && *window > 0, "blocks cannot be empty"),
            Shuffle::Weighted(weights) => require!(weights.samples() == self.samples, "the weights do not fit"),
            Shuffle::Mixed(mix) => require!(mix.samples() == self.samples, "the parts do not fit"),
            Shuffle::None | Shuffle::Samples | Shuffle::Listed => {}
        }
        Ok(())
    }

    /// The most samples that one of this rank's batches holds.
    pub fn largest_batch(&self) -> u64 {
        self.batch.min(Epoch::new(self, 0, &[]).turns())
    }

    /// Under a block shuffle, the most turns of this rank whose reads are planned together.
    pub fn window(&self) -> Option<u64> {
        let turns = match &self.shuffle {
            Shuffle::Blocks { window, .. } => *window,
            Shuffle::Mixed(mix) => mix.window?.div_ceil(self.ranks),
            _ => return None,
        };
        Some(turns.min(self.epoch_size.div_ceil(self.ranks))).filter(|&turns| turns > 0)
    }

    /// Whether consecutive samples lie anywhere.
    pub fn is_random(&self) -> bool {
        match &self.shuffle {
            Shuffle::Samples | Shuffle::Weighted(_) | Shuffle::Listed => true,
            Shuffle::Mixed(mix) => mix.is_random(),
            Shuffle::None | Shuffle::Blocks { .. } => false,
        }
    }

    /// Fills in the indices for `samples.positions`. Epochs are consecutive stretches of an endless stream of
    /// *cycles*, each of which holds every sample once.
    fn resolve(&self, epoch: u64, samples: &mut Samples) {
        let Samples { indices, positions, outer, parts, .. } = samples;
        if let Shuffle::Mixed(mix) = &self.shuffle {
            // A step has the same draw wherever the epochs are cut.
            samples.draws = hash::key(Purpose::Draws, &[self.seed]);
            positions.iter_mut().for_each(|position| *position = position.wrapping_add(epoch));
            indices.clone_from(positions);
            return mix.resolve(self.seed, indices, parts);
        }
        samples.draws = hash::key(Purpose::Draws, &[self.seed, epoch]);
        indices.clear();
        // In pieces, because glibc's way with long copies is ten times slower on some AMD processors.
        positions.chunks(128).for_each(|piece| indices.extend_from_slice(piece));
        if let Shuffle::Weighted(weights) = &self.shuffle {
            let key = hash::key(Purpose::Weights, &[self.seed, epoch]);
            return indices.iter_mut().for_each(|index| *index = weights.draw(hash::nth(key, *index)));
        }
        if self.epoch_size == self.samples {
            return self.permute(epoch, indices, outer);
        }
        let (start, len) = (u128::from(epoch) * u128::from(self.epoch_size), self.samples);
        let (first_cycle, offset) = ((start / u128::from(len)) as u64, (start % u128::from(len)) as u64);
        let mut rest = &mut indices[..];
        while let Some(&first) = rest.first() {
            let cycle = (offset + first) / len;
            let within = |position: u64| (offset + position).wrapping_sub(cycle * len);
            let run;
            (run, rest) = rest.split_at_mut(rest.iter().take_while(|&&position| within(position) < len).count());
            run.iter_mut().for_each(|position| *position = within(*position));
            self.permute(first_cycle.wrapping_add(cycle), run, outer);
        }
    }

    fn permute(&self, number: u64, values: &mut [u64], recent: &mut Recent) {
        let cycle = Cycle { samples: self.samples, seed: self.seed, number };
        match self.shuffle {
            Shuffle::Samples => cycle.shuffle(values, recent),
            Shuffle::Blocks { block, .. } => cycle.shuffle_blocks(block, values, recent),
            _ => {}
        }
    }
}
