//! A keyed permutation of `0..len` that gives any position in constant time and memory.

use crate::{
    hash::{below, nth},
    simd,
};

/// A Feistel network is not uniform on tiny domains, so up to here a table is shuffled instead.
const TABLE: u64 = 4096;
const LANES: usize = 64;

/// A keyed permutation.
pub enum Permutation {
    /// The image of each value, for a small domain.
    Table(Vec<u16>),
    /// A network that computes the images, for a large one.
    Feistel(Feistel),
}

/// Splits a number into `low_bits` bits and a high part below `high_range`. The two multiply to barely more than
/// `len`, so almost no result falls outside and has to be permuted again.
pub struct Feistel {
    len: u64,
    low_bits: u32,
    high_range: u32,
    keys: Vec<[u32; 2]>,
}

impl Permutation {
    /// `len` is at most 2^62.
    pub fn new(len: u64, key: u64) -> Self {
        if len <= TABLE {
            let mut table: Vec<u16> = (0..len as u16).collect();
            for last in 1..len {
                table.swap(last as usize, below(nth(key, last), last + 1) as usize);
            }
            return Self::Table(table);
        }
        let low_bits = ((len - 1).ilog2() + 1).div_ceil(2);
        let rounds = if len < 1 << 20 { 12 } else { 8 };
        let keys = (0..rounds / 2).map(|pair| nth(key, pair)).map(|bits| [bits as u32, (bits >> 32) as u32]).collect();
        Self::Feistel(Feistel { len, low_bits, high_range: len.div_ceil(1 << low_bits) as u32, keys })
    }

    /// Replaces each value, which must be below `len`, by its image.
    pub fn apply(&self, values: &mut [u64]) {
        match self {
            Self::Table(table) => values.iter_mut().for_each(|value| *value = table[*value as usize].into()),
            Self::Feistel(network) => simd::dispatch(
                #[inline(always)]
                || network.apply(values),
            ),
        }
    }
}

#[inline(always)]
fn scramble(half: u32, key: u32) -> u32 {
    let x = (half ^ key).wrapping_mul(0x85EB_CA6B);
    (x ^ (x >> 15)).wrapping_mul(0xC2B2_AE35)
}

impl Feistel {
    #[inline(always)]
    fn apply(&self, values: &mut [u64]) {
        let (groups, rest) = values.as_chunks_mut::<LANES>();
        for group in groups {
            self.step(group);
        }
        for value in rest.as_chunks_mut::<1>().0 {
            self.step(value);
        }
        for value in values.as_chunks_mut::<1>().0 {
            while value[0] >= self.len {
                self.step(value);
            }
        }
    }

    #[inline(always)]
    fn step<const N: usize>(&self, values: &mut [u64; N]) {
        let (bits, range) = (self.low_bits, self.high_range);
        let (mut low, mut high) = ([0u32; N], [0u32; N]);
        for lane in 0..N {
            (low[lane], high[lane]) = ((values[lane] & ((1 << bits) - 1)) as u32, (values[lane] >> bits) as u32);
        }
        for &[first, second] in &self.keys {
            for lane in 0..N {
                let sum = high[lane] + ((u64::from(scramble(low[lane], first)) * u64::from(range)) >> 32) as u32;
                high[lane] = sum.min(sum.wrapping_sub(range));
                low[lane] ^= scramble(high[lane], second) >> (32 - bits);
            }
        }
        for lane in 0..N {
            values[lane] = u64::from(high[lane]) << bits | u64::from(low[lane]);
        }
    }
}

/// Keeps the last permutation made, since a table takes microseconds to shuffle.
#[derive(Default)]
pub struct Recent(Option<((u64, u64), Permutation)>);

impl Recent {
    pub fn get(&mut self, len: u64, key: u64) -> &Permutation {
        self.0.take_if(|(name, _)| *name != (len, key));
        &self.0.get_or_insert_with(|| ((len, key), Permutation::new(len, key))).1
    }
}
