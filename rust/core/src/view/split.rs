//! A random share of some rows, in their order, without a table.
//!
//! Rows are taken in groups of 64. How many a group gives follows from rounding, and which ones from a keyed draw, so
//! appending rows leaves the complete groups as they were.

use super::Location;
use crate::hash::{self, Purpose};

const GROUP: u64 = 64;

/// One side of a random split into two.
pub struct RandomSplit {
    rows: u64,
    /// The share of the smaller side, in units of 2^-64.
    share: u64,
    /// Shifts the rounding, so that under a tiny share the seed decides which groups give a row.
    phase: u64,
    key: u64,
    /// Whether this is the larger side.
    rest: bool,
}

impl RandomSplit {
    /// Picks `share` of `rows` rows, or with `others`, the rows that this leaves. `level` tells nested picks apart.
    pub fn new(rows: u64, share: f64, seed: u64, level: u64, others: bool) -> Self {
        let key = hash::key(Purpose::Split, &[seed, level]);
        // The margin absorbs the error of a share such as 0.1, so that whole counts come out exact.
        let phase = (1 << 58) + hash::below(key, u64::MAX - (1 << 59));
        let smaller = (share.min(1.0 - share) * 2f64.powi(64)) as u64;
        Self { rows, share: smaller, phase, key, rest: (share > 0.5) != others }
    }

    #[inline(always)]
    fn smaller_before(&self, row: u64) -> u64 {
        ((u128::from(row) * u128::from(self.share) + u128::from(self.phase)) >> 64) as u64
    }

    /// How many are picked before `row`, which starts a group or is the end.
    #[inline(always)]
    pub fn before(&self, row: u64) -> u64 {
        if self.rest { row - self.smaller_before(row) } else { self.smaller_before(row) }
    }

    /// A bit for each picked row of the group at `start`, by Floyd's sampling.
    #[inline(always)]
    fn members(&self, start: u64) -> u64 {
        let size = GROUP.min(self.rows - start);
        let count = self.smaller_before(start + size) - self.smaller_before(start);
        let (key, mut members) = (hash::nth(self.key, start), 0u64);
        for last in size - count..size {
            let bit = 1 << hash::below(hash::nth(key, last), last + 1);
            members |= if members & bit == 0 { bit } else { 1 << last };
        }
        if self.rest { !members } else { members }
    }

    /// Replaces each place's `row`, an index among the picked, by that row.
    #[inline(always)]
    pub fn select(&self, locations: &mut [Location]) {
        let (share, phase) = (self.share as f64 / 2f64.powi(64), self.phase as f64 / 2f64.powi(64));
        let (spacing, lead) = if self.rest { (1.0 / (1.0 - share), phase) } else { (1.0 / share, 1.0 - phase) };
        let (mut start, mut picked, mut members) = (0, 0..0, 0);
        for Location { row, .. } in locations {
            if !picked.contains(row) {
                let guess = ((*row as i64 as f64 + lead) * spacing) as i64 as u64;
                start = guess.min(self.rows - 1) / GROUP * GROUP;
                while self.before(start) > *row {
                    start -= GROUP;
                }
                loop {
                    picked = self.before(start)..self.before(self.rows.min(start + GROUP));
                    if *row < picked.end {
                        break;
                    }
                    start += GROUP;
                }
                members = self.members(start);
            }
            *row = start + nth_bit(members, (*row - picked.start) as u32);
        }
    }
}

/// The place of the `n`-th set bit.
#[inline(always)]
fn nth_bit(bits: u64, mut n: u32) -> u64 {
    let mut place = 0;
    for width in [32, 16, 8, 4, 2, 1] {
        let below = (bits >> place & ((1 << width) - 1)).count_ones();
        let skip = u32::from(n >= below);
        n -= skip * below;
        place += skip * width;
    }
    place.into()
}
