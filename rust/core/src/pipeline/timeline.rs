//! Numbers the samples that a pipeline makes, and says which they are. Each number is a *tick*.

use super::lists::Lists;
use crate::order::{Epoch, Order, RankProgress, Samples, Shuffle};
use std::ops::Range;

/// Which of a rank's batches a pipeline makes, where several take turns: in each epoch, every `of`-th from `number`.
#[derive(Clone, Copy)]
pub struct Share {
    /// This pipeline's number.
    pub number: u64,
    /// The number of pipelines.
    pub of: u64,
}

impl Share {
    /// All batches.
    pub const WHOLE: Self = Self { number: 0, of: 1 };
}

pub enum Timeline {
    Epochs(Epochs),
    Lists(Lists),
}

/// Ticks whose reads are planned together.
pub struct Load {
    pub ticks: Range<u64>,
    /// If they are a whole window of a block shuffle, its positions. Those come in the order of the blocks.
    window: Option<Range<u64>>,
}

impl Load {
    /// Cuts it into pieces for [`Timeline::samples_to_load`].
    pub fn pieces(&self, most: u64) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = *self.window.as_ref().unwrap_or(&self.ticks);
        (start..end).step_by(most as usize).map(move |start| start..end.min(start + most))
    }
}

impl Timeline {
    pub fn new(order: Order, epoch: u64, past: Vec<RankProgress>, share: Share) -> Self {
        match order.shuffle {
            Shuffle::Listed => Self::Lists(Lists::new(order.seed, epoch)),
            _ => Self::Epochs(Epochs::new(order, epoch, past, share)),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Epochs(epochs) if epochs.later == 0)
    }

    /// The first tick whose sample is not known yet.
    pub fn known(&self) -> u64 {
        match self {
            Self::Epochs(_) => u64::MAX,
            Self::Lists(lists) => lists.end(),
        }
    }

    /// The samples from this tick to the end of the first epoch, if it lies in that.
    pub fn left_in_first_epoch(&self, tick: u64) -> Option<u64> {
        let Self::Epochs(epochs) = self else { return None };
        epochs.first.checked_sub(tick)
    }

    /// The samples from this tick to the end of its batch, or 0 if it is not known yet.
    pub fn left_in_batch(&self, tick: u64) -> u64 {
        match self {
            Self::Epochs(epochs) => {
                let ((_, own, all), batch) = (epochs.at(tick), epochs.order.batch);
                (batch - own % batch).min(all - own)
            }
            Self::Lists(lists) => lists.left_in_list(tick),
        }
    }

    /// Sets `samples` to those of some ticks of one epoch. Returns how many come before the first repeat.
    pub fn samples(&self, ticks: Range<u64>, samples: &mut Samples) -> usize {
        match self {
            Self::Epochs(epochs) => epochs.samples(ticks, samples),
            Self::Lists(lists) => lists.samples(ticks, samples),
        }
    }

    /// The load that starts at a known tick: the rest of its window, or else `usual` samples.
    pub fn load(&self, tick: u64, usual: u64) -> Load {
        let Self::Epochs(epochs) = self else {
            return Load { ticks: tick..self.known().min(tick + usual), window: None };
        };
        let (epoch, own, all) = epochs.at(tick);
        let window = epoch.window(epochs.turn(own));
        let end = window.as_ref().map_or(all.min(own + usual), |window| epochs.own_before(window.end));
        let positions = window.and_then(|window| window.positions).filter(|_| epochs.share.of == 1);
        Load { ticks: tick..tick + end - own, window: positions }
    }

    /// Sets `samples` to those of one of a load's pieces.
    pub fn samples_to_load(&self, load: &Load, piece: Range<u64>, samples: &mut Samples) {
        match (self, &load.window) {
            (Self::Epochs(epochs), Some(_)) => epochs.at(load.ticks.start).0.samples_at(piece, samples),
            _ => _ = self.samples(piece, samples),
        }
    }
}

/// A share of a rank's turns, straight through the epochs, so that prefetching can run on into the next one.
pub struct Epochs {
    order: Order,
    epoch: u64,
    past: Vec<RankProgress>,
    share: Share,
    /// Ticks in the first epoch, which may be resumed, and in each later one.
    first: u64,
    later: u64,
}

impl Epochs {
    fn new(order: Order, epoch: u64, past: Vec<RankProgress>, share: Share) -> Self {
        let mut epochs = Self { order, epoch, past, share, first: 0, later: 0 };
        let ticks = |past| epochs.own_before(Epoch::new(&epochs.order, epoch, past).turns());
        (epochs.first, epochs.later) = (ticks(&epochs.past), ticks(&[]));
        epochs
    }

    /// How many of the turns before this one are in the share.
    fn own_before(&self, turn: u64) -> u64 {
        let (batch, Share { number, of }) = (self.order.batch, self.share);
        turn / (batch * of) * batch + (turn % (batch * of)).saturating_sub(number * batch).min(batch)
    }

    /// The turn that has `own` of the share's before it.
    fn turn(&self, own: u64) -> u64 {
        let batch = self.order.batch;
        (own / batch * self.share.of + self.share.number) * batch + own % batch
    }

    /// The epoch of a tick, the ticks before it in that epoch, and all that the epoch has.
    fn at(&self, tick: u64) -> (Epoch<'_>, u64, u64) {
        let first = Epoch::new(&self.order, self.epoch, &self.past);
        match tick.checked_sub(self.first) {
            None => (first, tick, self.first),
            Some(tick) => (first.later(tick / self.later), tick % self.later, self.later),
        }
    }

    fn samples(&self, ticks: Range<u64>, samples: &mut Samples) -> usize {
        let ((epoch, own, _), batch) = (self.at(ticks.start), self.order.batch);
        let mut left = own..own + ticks.end - ticks.start;
        let runs = std::iter::from_fn(|| {
            let (turn, count) = (self.turn(left.start), (left.end - left.start).min(batch - left.start % batch));
            left.start += count;
            (count > 0).then_some(turn..turn + count)
        });
        epoch.samples_in(runs, samples);
        self.own_before(epoch.own_turns()).saturating_sub(own) as usize
    }
}
