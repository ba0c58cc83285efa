//! One trip through all samples, in which each comes once.

use super::permutation::Recent;
use crate::{
    hash::{self, Purpose},
    lookup::divide,
};

/// Its methods replace places in the cycle by the samples that come there.
#[derive(Clone, Copy)]
pub(super) struct Cycle {
    pub samples: u64,
    pub seed: u64,
    pub number: u64,
}

impl Cycle {
    pub fn shuffle(self, values: &mut [u64], recent: &mut Recent) {
        recent.get(self.samples, hash::key(Purpose::Samples, &[self.seed, self.number])).apply(values);
    }

    /// The whole blocks are permuted, and the short last one is put in at a random place between them.
    pub fn shuffle_blocks(self, block: u64, values: &mut [u64], recent: &mut Recent) {
        const GROUP: usize = 256;
        let key = hash::key(Purpose::Blocks, &[self.seed, self.number]);
        let (whole, short) = (self.samples / block, self.samples % block);
        let gap = hash::below(hash::nth(key, u64::MAX - 1), whole + 1) * block;
        if whole == 0 {
            return;
        }
        let permutation = recent.get(whole, key);
        for values in values.chunks_mut(GROUP) {
            let (mut blocks, mut offsets) = ([0; GROUP], [0; GROUP]);
            for (at, &value) in values.iter().enumerate().filter(|(_, value)| value.wrapping_sub(gap) >= short) {
                let value = if value >= gap { value - short } else { value };
                blocks[at] = divide(value, block);
                offsets[at] = value - blocks[at] * block;
            }
            permutation.apply(&mut blocks[..values.len()]);
            for (at, value) in values.iter_mut().enumerate() {
                let in_short = value.wrapping_sub(gap) < short;
                *value = if in_short { whole * block + *value - gap } else { blocks[at] * block + offsets[at] };
            }
        }
    }
}
