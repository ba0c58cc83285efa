//! Batches of samples of like length.
//!
//! The samples stand in a line, bucket by bucket from the longest, and each epoch shuffles every bucket in its place.
//! The line is cut into *steps*, each with a batch for every rank, and the steps are shuffled too. The cuts depend on
//! nothing but the sizes of the buckets.
//!
//! A bucket's last step takes what it lacks from the next bucket, so only the line's last step needs repeats. Under
//! [`Tail::Even`] that is less than a sample for each rank, and its batches are short. Otherwise they are filled.

use super::{Permutation, Tail, permutation::Recent};
use crate::{
    Result,
    error::require,
    hash::{self, Purpose},
};
use std::{ops::Range, sync::Arc};

/// The lengths in a bucket differ by at most this fraction of the least, which keeps padding under 8%.
const WIDTH: u64 = 12;
/// Samples are measured so many at a time.
const MEASURED: u64 = 1 << 14;

/// Samples, sorted into buckets.
pub struct Buckets {
    /// The line, with each bucket in storage order.
    members: Vec<u32>,
    /// For each bucket that has samples: where it ends in the line, and its greatest length.
    ends: Vec<u64>,
    longest: Vec<u64>,
    /// The sum of all lengths.
    pub total: u64,
}

impl Buckets {
    /// `measure` gives the lengths of the samples at some indices.
    pub fn new(samples: u64, mut measure: impl FnMut(&[u64]) -> Result<Vec<u64>>) -> Result<Self> {
        require!(samples <= u32::MAX.into(), "cannot sort {samples} samples into buckets. Take a subset of them.");
        let least: Vec<u64> = std::iter::successors(Some(0u64), |least| least.checked_add(least / WIDTH + 1)).collect();
        let bucket_of = |length: u64| (least.partition_point(|&least| least <= length) - 1) as u16;
        let usual: Vec<u16> = (0..1 << 14).map(bucket_of).collect();

        let (mut counts, mut longest, mut total) = (vec![0; least.len()], vec![0; least.len()], 0u64);
        let mut buckets = Vec::with_capacity(samples as usize);
        for first in (0..samples).step_by(MEASURED as usize) {
            for length in measure(&Vec::from_iter(first..samples.min(first + MEASURED)))? {
                let bucket = usual.get(length as usize).copied().unwrap_or_else(|| bucket_of(length));
                counts[usize::from(bucket)] += 1;
                longest[usize::from(bucket)] = length.max(longest[usize::from(bucket)]);
                total = total.saturating_add(length);
                buckets.push(bucket);
            }
        }
        require!(buckets.len() as u64 == samples, "a sample needs one length");

        let mut sorted = Self { members: vec![0; buckets.len()], ends: Vec::new(), longest: Vec::new(), total };
        // From here on, `next` says where a bucket's next member goes.
        for (next, longest) in counts.iter_mut().zip(longest).rev().filter(|(count, _)| **count > 0) {
            let start = sorted.ends.last().copied().unwrap_or(0);
            sorted.ends.push(start + std::mem::replace(next, start));
            sorted.longest.push(longest);
        }
        for (index, bucket) in buckets.into_iter().enumerate() {
            sorted.members[counts[usize::from(bucket)] as usize] = index as u32;
            counts[usize::from(bucket)] += 1;
        }
        Ok(sorted)
    }

    /// The greatest length.
    pub fn longest(&self) -> u64 {
        self.longest.first().copied().unwrap_or(0)
    }
}

/// All that decides where the line is cut.
#[derive(Clone, Copy)]
pub struct Batching {
    /// The most samples in a batch, on each rank.
    pub batch: u64,
    /// The most that a batch's samples may be long together, once they are padded.
    pub room: u64,
    /// What becomes of the last step.
    pub tail: Tail,
    /// The number of ranks.
    pub ranks: u64,
}

/// One rank's batch in one step.
pub struct BucketBatch {
    /// Each sample's index in the view.
    pub indices: Vec<u64>,
    /// The first one's position in the epoch, over all ranks.
    pub position: u64,
    /// How many come before the first repeat.
    pub own: usize,
}

/// Consecutive steps whose batches have one size.
#[derive(Clone, Copy)]
struct Run {
    step: u64,
    start: u64,
    batch: u64,
}

/// The steps of what is left of an epoch.
pub struct BucketEpoch {
    buckets: Arc<Buckets>,
    /// It decides all that is random. There is none without a shuffle.
    key: Option<u64>,
    /// The places in the line that are left, unless all are.
    left: Option<Vec<u32>>,
    batching: Batching,
    runs: Vec<Run>,
    /// The number of steps that need no repeats, and their order.
    full: u64,
    order: Option<Permutation>,
    /// What follows those.
    rest: Run,
    within: Recent,
}

impl BucketEpoch {
    /// A whole epoch. Without a seed, the longest samples come first.
    pub fn new(buckets: Arc<Buckets>, seed: Option<u64>, epoch: u64, batching: Batching) -> Result<Self> {
        Self::of(buckets, seed.map(|seed| hash::key(Purpose::Buckets, &[seed, epoch])), None, batching)
    }

    fn of(buckets: Arc<Buckets>, key: Option<u64>, left: Option<Vec<u32>>, batching: Batching) -> Result<Self> {
        let Batching { batch, room, tail, ranks } = batching;
        require!((1..1 << 36).contains(&batch) && (1..1 << 24).contains(&ranks), "impossible batches");
        require!(room >= buckets.longest().max(1), "a sample is longer than a batch may be");
        let before = |end: u64| left.as_ref().map_or(end, |left| left.partition_point(|&at| end > at.into()) as u64);
        let (mut runs, mut next) = (Vec::new(), Run { step: 0, start: 0, batch });
        let samples = before(buckets.members.len() as u64);
        'line: for (end, &longest) in buckets.ends.iter().map(|&end| before(end)).zip(&buckets.longest) {
            while next.start < end {
                let most = batch.min(room / longest.max(1));
                next.batch = if tail == Tail::Even { most.min((end - next.start).div_ceil(ranks)) } else { most };
                let size = next.batch * ranks;
                if next.start + size > samples {
                    break 'line;
                }
                runs.push(next);
                let steps = ((end - next.start) / size).max(1);
                (next.step, next.start) = (next.step + steps, next.start + steps * size);
            }
        }
        let order = key.map(|key| Permutation::new(next.step, hash::key(Purpose::Buckets, &[key, samples])));
        Ok(Self { buckets, key, left, batching, runs, full: next.step, order, rest: next, within: Recent::default() })
    }

    fn samples(&self) -> u64 {
        self.left.as_ref().map_or(self.buckets.members.len(), Vec::len) as u64
    }

    /// The number of steps. It is the same in every whole epoch.
    pub fn steps(&self) -> u64 {
        self.full + u64::from(self.rest.start < self.samples() && self.batching.tail != Tail::Drop)
    }

    /// A step's slots, and the samples in each of its batches. Repeats fill the batches where the slots end.
    fn slots(&self, step: u64) -> (Range<u64>, u64) {
        let ranks = self.batching.ranks;
        if step == self.full {
            return (self.rest.start..self.samples(), self.rest.batch);
        }
        let mut number = [step];
        self.order.iter().for_each(|order| order.apply(&mut number));
        let run = self.runs[self.runs.partition_point(|run| run.step <= number[0]) - 1];
        let start = run.start + (number[0] - run.step) * run.batch * ranks;
        (start..start + run.batch * ranks, run.batch)
    }

    /// Which of the samples that are left fills a slot.
    ///
    /// Those that are dropped are evenly spaced along the line, or the shortest would never come. That can only move
    /// a shorter sample into a slot, so its batch still fits.
    fn filler(&self, slot: u64) -> u64 {
        if self.batching.tail != Tail::Drop {
            return slot;
        }
        let phase = self.key.map_or(0, |key| hash::below(hash::nth(key, u64::MAX), self.samples()));
        (slot * self.samples() + phase) / self.rest.start
    }

    fn place(&self, number: u64) -> u64 {
        self.left.as_ref().map_or(number, |left| left[number as usize].into())
    }

    /// A rank's batch in a step.
    pub fn batch(&mut self, step: u64, rank: u64) -> Result<BucketBatch> {
        require!(step < self.steps() && rank < self.batching.ranks, "there is no step {step} of rank {rank}");
        let (slots, batch) = self.slots(step);
        let (first, count) = (rank * batch, slots.end - slots.start);
        let mut indices: Vec<u64> =
            (first..first + batch).map(|at| self.place(self.filler(slots.start + at % count))).collect();
        let Buckets { members, ends, .. } = &*self.buckets;
        let mut rest = &mut indices[..];
        while let Some(&place) = rest.first() {
            let bucket = ends.partition_point(|&end| end <= place);
            let places = bucket.checked_sub(1).map_or(0, |before| ends[before])..ends[bucket];
            let same = rest.iter().take_while(|place| places.contains(place)).count();
            let run = rest.split_off_mut(..same).expect("they were counted");
            run.iter_mut().for_each(|place| *place -= places.start);
            if let Some(key) = self.key {
                self.within.get(places.end - places.start, hash::nth(key, bucket as u64)).apply(run);
            }
            run.iter_mut().for_each(|at| *at = members[(places.start + *at) as usize].into());
        }
        let position = members.len() as u64 - self.samples() + slots.start + first;
        Ok(BucketBatch { indices, position, own: count.saturating_sub(first).min(batch) as usize })
    }

    /// The samples that the first `steps` leave, cut anew.
    pub fn after(&self, steps: u64, batching: Batching) -> Result<Self> {
        let mut taken = vec![false; self.samples() as usize];
        for slot in (0..steps.min(self.steps())).flat_map(|step| self.slots(step).0) {
            taken[self.filler(slot) as usize] = true;
        }
        let left = (0..self.samples()).filter(|&number| !taken[number as usize]);
        Self::of(self.buckets.clone(), self.key, Some(left.map(|number| self.place(number) as u32).collect()), batching)
    }
}
