//! Mixing without replacement: an endless stream that interleaves parts, each of which runs through its own cycles.

use super::{cycle::Cycle, epoch::EvenCut, permutation::Recent};
use crate::{
    Result,
    error::require,
    format::MAX_ROWS,
    hash::{self, Purpose},
};
use std::ops::Range;

/// Says whose turn each step of the stream is.
///
/// The parts are halved again and again, and each halving deals out its steps as evenly as a straight line steps over
/// a grid. So any run of steps misses a part's share by less than one for each halving.
#[derive(Debug)]
pub struct Interleaving {
    /// For each halving, at the number of its second half's first part: the first half's share, out of 2^64.
    shares: Vec<u128>,
}

impl Interleaving {
    /// Takes a weight for each part.
    pub fn new(weights: &[f64]) -> Result<Self> {
        require!(weights.iter().all(|&weight| weight >= 0.0), "weights must not be negative or NaN");
        let mut shares = vec![0; weights.len()];
        let total = if weights.is_empty() { 0.0 } else { Self::halve(weights, &mut shares) };
        require!(total.is_normal(), "weights must have a finite sum above 0");
        Ok(Self { shares })
    }

    /// Fills in the shares, and returns the sum of the weights.
    fn halve(weights: &[f64], shares: &mut [u128]) -> f64 {
        let middle = weights.len() / 2;
        if middle == 0 {
            return weights[0];
        }
        let first = Self::halve(&weights[..middle], &mut shares[..middle]);
        let total = first + Self::halve(&weights[middle..], &mut shares[middle..]);
        shares[middle] = (first / total * (1u128 << 64) as f64) as u128;
        total
    }

    /// The two halves of these parts, and how many of the first `steps` that they get go to the first.
    fn split(&self, parts: &Range<usize>, steps: u64) -> (Range<usize>, Range<usize>, u64) {
        let middle = parts.start + parts.len() / 2;
        let first = ((u128::from(steps) * self.shares[middle] + (1 << 63)) >> 64) as u64;
        (parts.start..middle, middle..parts.end, first)
    }

    /// The part that has this step, and how many steps it has had before.
    fn turn(&self, mut step: u64) -> (usize, u64) {
        let mut parts = 0..self.shares.len();
        while parts.len() > 1 {
            let (first, second, before) = self.split(&parts, step);
            let is_first = self.split(&parts, step + 1).2 > before;
            (parts, step) = if is_first { (first, before) } else { (second, step - before) };
        }
        (parts.start, step)
    }

    /// How many of the first `steps` each part has.
    pub fn counts(&self, steps: u64) -> Vec<u64> {
        let (mut counts, mut pending) = (Vec::new(), vec![(0..self.shares.len(), steps)]);
        while let Some((parts, steps)) = pending.pop() {
            if parts.len() == 1 {
                counts.push(steps);
            } else {
                let (first, second, count) = self.split(&parts, steps);
                pending.extend([(second, steps - count), (first, count)]);
            }
        }
        counts
    }
}

/// The order within each cycle of a part. It does not depend on the weights, the other parts or the ranks.
#[derive(Clone, Copy, Debug)]
pub enum PartOrder {
    /// In storage order.
    Stored,
    /// By a uniform permutation.
    Samples,
    /// Blocks in random order, mixed within windows.
    Blocks {
        /// The samples in a block.
        block: u64,
        /// The most samples in a window.
        window: u64,
    },
}

/// Some consecutive samples of a view.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The number of samples.
    pub samples: u64,
    /// Its share of the stream, against those of the others.
    pub weight: f64,
    /// With the seed, it decides the part's permutations.
    pub key: u64,
    /// How many more samples it has given than its share of the stream so far, as other weights have left it.
    pub lead: i64,
    /// The order within each of its cycles.
    pub order: PartOrder,
}

/// The parts of a view, in order, and their interleaving.
#[derive(Debug)]
pub struct Mix {
    parts: Vec<Part>,
    /// The index of each part's first sample, and then the number of samples.
    starts: Vec<u64>,
    interleaving: Interleaving,
    /// Under a block shuffle, the steps whose reads are planned together.
    pub(super) window: Option<u64>,
}

/// A thread's working memory for one part.
#[derive(Default)]
pub(super) struct PartScratch {
    /// Where its samples go, and which cycles they are from.
    slots: Vec<(usize, u64)>,
    values: Vec<u64>,
    outer: Recent,
    window: Recent,
}

impl Mix {
    /// `window` is the number of steps whose reads are planned together, if the parts are shuffled in blocks.
    pub fn new(parts: Vec<Part>, window: Option<u64>) -> Result<Self> {
        let interleaving = Interleaving::new(&parts.iter().map(|part| part.weight).collect::<Vec<_>>())?;
        let mut starts = vec![0];
        for part in &parts {
            require!(part.samples > 0 || part.weight == 0.0, "a part without samples must have the weight 0");
            let is_empty =
                matches!(part.order, PartOrder::Blocks { block: 0, .. } | PartOrder::Blocks { window: 0, .. });
            require!(!is_empty && window != Some(0), "blocks cannot be empty");
            let end = part.samples.saturating_add(starts[starts.len() - 1]);
            require!(end <= MAX_ROWS, "the parts have too many samples");
            starts.push(end);
        }
        Ok(Self { parts, starts, interleaving, window })
    }

    pub(super) fn samples(&self) -> u64 {
        self.starts[self.parts.len()]
    }

    pub(super) fn is_random(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.order, PartOrder::Samples))
    }

    /// Replaces steps of the stream by the indices of their samples.
    pub(super) fn resolve(&self, seed: u64, steps: &mut [u64], scratch: &mut Vec<PartScratch>) {
        scratch.resize_with(self.parts.len(), PartScratch::default);
        for (slot, &step) in steps.iter().enumerate() {
            let (number, turn) = self.interleaving.turn(step % (1 << 62));
            let (part, scratch) = (&self.parts[number], &mut scratch[number]);
            let (position, samples) = ((turn as i64).wrapping_add(part.lead), part.samples as i64);
            scratch.slots.push((slot, position.div_euclid(samples) as u64));
            scratch.values.push(position.rem_euclid(samples) as u64);
        }
        for ((part, start), scratch) in self.parts.iter().zip(&self.starts).zip(scratch) {
            let PartScratch { slots, values, outer, window } = scratch;
            let mut rest = &mut values[..];
            for run in slots.chunk_by(|one, next| one.1 == next.1) {
                let values = rest.split_off_mut(..run.len()).expect("each slot has a value");
                let cycle = Cycle {
                    samples: part.samples,
                    seed: hash::key(Purpose::Part, &[seed, part.key]),
                    number: run[0].1,
                };
                part.order.apply(cycle, values, outer, window);
                run.iter().zip(values).for_each(|(&(slot, _), value)| steps[slot] = start + *value);
            }
            slots.clear();
            values.clear();
        }
    }
}

impl PartOrder {
    fn apply(self, cycle: Cycle, values: &mut [u64], outer: &mut Recent, inner: &mut Recent) {
        match self {
            Self::Stored => {}
            Self::Samples => cycle.shuffle(values, outer),
            Self::Blocks { block, window } => {
                let windows = EvenCut { total: cycle.samples, parts: cycle.samples.div_ceil(window) };
                let mut rest = &mut values[..];
                while let Some(&first) = rest.first() {
                    let window = windows.range(windows.part_of(first));
                    let count = rest.iter().take_while(|value| window.contains(value)).count();
                    let run = rest.split_off_mut(..count).expect("they were counted");
                    let key = hash::key(Purpose::Window, &[cycle.seed, cycle.number, window.start]);
                    run.iter_mut().for_each(|value| *value -= window.start);
                    inner.get(window.end - window.start, key).apply(run);
                    run.iter_mut().for_each(|value| *value += window.start);
                }
                cycle.shuffle_blocks(block, values, outer);
            }
        }
    }
}
