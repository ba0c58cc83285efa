//! One rank's share of what is left of an epoch.

use super::{Order, Samples, Shuffle, Tail};
use crate::hash::{self, Purpose};
use std::ops::Range;

/// A part of an epoch that is behind us: each of `ranks` ranks took `turns` samples.
#[derive(Clone, Copy, Debug)]
pub struct RankProgress {
    /// The number of ranks that there were.
    pub ranks: u64,
    /// The samples that each took.
    pub turns: u64,
}

/// `total` things cut into `parts` consecutive runs, of which the first are longer by one.
#[derive(Clone, Copy)]
pub(super) struct EvenCut {
    pub total: u64,
    pub parts: u64,
}

impl EvenCut {
    pub fn range(self, part: u64) -> Range<u64> {
        let start = |part: u64| part * (self.total / self.parts) + part.min(self.total % self.parts);
        start(part)..start(part + 1)
    }

    pub fn part_of(self, at: u64) -> u64 {
        let (short, longer) = (self.total / self.parts, self.total % self.parts);
        if at < longer * (short + 1) { at / (short + 1) } else { (at - longer) / short }
    }
}

/// One rank's turns in what is left of an epoch.
#[derive(Clone)]
pub struct Epoch<'a> {
    order: &'a Order,
    number: u64,
    past: &'a [RankProgress],
    /// Positions that no rank has had yet.
    left: u64,
}

/// Turns of a block shuffle whose reads are planned together.
pub struct Window {
    /// The turn at which it is left.
    pub end: u64,
    /// Its positions, if no other rank has any of them.
    pub positions: Option<Range<u64>>,
}

/// Consecutive turns that all fall in one window of a block shuffle.
struct Stretch {
    window: Range<u64>,
    /// The first turn's place in the window, before mixing.
    offset: u64,
    turns: u64,
}

impl<'a> Epoch<'a> {
    /// No entry of `past` may have 0 ranks.
    pub fn new(order: &'a Order, number: u64, past: &'a [RankProgress]) -> Self {
        let left = past.iter().fold(order.epoch_size, |left, progress| {
            left.saturating_sub(progress.ranks.saturating_mul(progress.turns))
        });
        Self { order, number, past, left }
    }

    /// The whole epoch that follows this one with `skipped` others in between.
    pub fn later(&self, skipped: u64) -> Self {
        let whole = Self::new(self.order, 0, &[]);
        Self { number: self.number.wrapping_add(self.span()).wrapping_add(skipped.wrapping_mul(whole.span())), ..whole }
    }

    /// How much larger the next epoch's number is. A mix goes on after the last step that a rank has taken.
    fn span(&self) -> u64 {
        match (&self.order.shuffle, self.order.tail) {
            (Shuffle::Mixed(_), Tail::Pad) => self.order.epoch_size,
            (Shuffle::Mixed(_), _) => self.past.iter().fold(self.turns() * self.order.ranks, |steps, progress| {
                steps.wrapping_add(progress.ranks.wrapping_mul(progress.turns))
            }),
            _ => 1,
        }
    }

    /// Whether the ranks are evened out with the positions after the epoch's end, and not with repeats.
    fn runs_on(&self) -> bool {
        matches!(self.order.shuffle, Shuffle::Mixed(_)) && self.order.tail != Tail::Pad
    }

    /// How many samples this rank gets, repeats included. It is the same on every rank.
    pub fn turns(&self) -> u64 {
        let Order { batch, ranks, tail, .. } = *self.order;
        match tail {
            Tail::Even => self.left.div_ceil(ranks),
            Tail::Drop => self.left / (batch * ranks) * batch,
            Tail::Pad => self.left.div_ceil(batch * ranks) * batch,
        }
    }

    /// Turns from here on are repeats.
    pub fn own_turns(&self) -> u64 {
        let Order { batch, rank, ranks, .. } = *self.order;
        if let Shuffle::Blocks { .. } = self.order.shuffle {
            let own = EvenCut { total: self.left, parts: ranks }.range(rank);
            return own.end - own.start;
        }
        if self.runs_on() {
            return self.turns();
        }
        let last = self.left % (batch * ranks);
        let share = last.div_ceil(ranks);
        self.left / (batch * ranks) * batch + last.saturating_sub(rank * share).min(share)
    }

    /// Sets `samples` to those of these turns.
    pub fn samples(&self, turns: Range<u64>, samples: &mut Samples) {
        self.samples_in(std::iter::once(turns), samples);
    }

    /// Sets `samples` to those of these runs of turns.
    pub fn samples_in(&self, runs: impl Iterator<Item = Range<u64>>, samples: &mut Samples) {
        samples.positions.clear();
        for mut turns in runs {
            while !turns.is_empty() {
                let before = samples.positions.len();
                match self.order.shuffle {
                    Shuffle::Blocks { window, .. } => self.mix(turns.clone(), window, samples),
                    _ => self.deal(turns.clone(), &mut samples.positions),
                }
                turns.start += (samples.positions.len() - before) as u64;
            }
        }
        self.order.resolve(self.number, samples);
    }

    /// Under a block shuffle, the window that holds a turn.
    pub fn window(&self, turn: u64) -> Option<Window> {
        let Shuffle::Blocks { window, .. } = self.order.shuffle else {
            return Some(Window { end: self.turns().min(turn + self.order.window()?), positions: None });
        };
        let stretch = (turn < self.own_turns()).then(|| self.trace(turn, window))?;
        Some(Window { end: self.turns().min(turn + stretch.turns), positions: Some(stretch.window) })
    }

    /// The samples at these positions: for a window, its blocks unmixed.
    pub fn samples_at(&self, positions: Range<u64>, samples: &mut Samples) {
        samples.positions.clear();
        samples.positions.extend(positions);
        self.order.resolve(self.number, samples);
    }

    /// Each global batch is dealt out in slices. Adds the positions of the turns that lie in the first one's batch.
    fn deal(&self, turns: Range<u64>, positions: &mut Vec<u64>) {
        let Order { batch, rank, ranks, epoch_size, .. } = *self.order;
        let dealt = turns.start / batch * batch * ranks;
        let share = (self.left - dealt).div_ceil(ranks).min(batch);
        let first = epoch_size - self.left + dealt + rank * share + turns.start % batch;
        let run = first..first + (batch - turns.start % batch).min(turns.end - turns.start);
        if run.end <= epoch_size || self.runs_on() {
            positions.extend(run);
        } else {
            positions.extend(run.map(|position| position % epoch_size));
        }
    }

    /// Adds the positions of the turns that lie in the first one's window.
    fn mix(&self, turns: Range<u64>, window: u64, samples: &mut Samples) {
        let Order { rank, ranks, epoch_size, seed, .. } = *self.order;
        if let Some(extra) = turns.start.checked_sub(self.own_turns()) {
            // Repeats come from the rank's own blocks, if it has any.
            let own = EvenCut { total: epoch_size, parts: ranks }.range(rank);
            let position = if own.is_empty() { rank % epoch_size } else { own.start + extra % (own.end - own.start) };
            return samples.positions.push(position);
        }
        let Stretch { window, offset, turns: count } = self.trace(turns.start, window);
        let before = samples.positions.len();
        samples.positions.extend(offset..offset + count.min(turns.end - turns.start));
        let (added, key) =
            (&mut samples.positions[before..], hash::key(Purpose::Window, &[seed, self.number, window.start]));
        samples.window.get(window.end - window.start, key).apply(added);
        added.iter_mut().for_each(|position| *position += window.start);
    }

    /// At each change of ranks, what the old ones had left is joined and cut among the new ones. This follows a turn
    /// back through those cuts to a window of the first.
    fn trace(&self, turn: u64, window: u64) -> Stretch {
        let mut cut = EvenCut { total: self.left, parts: self.order.ranks };
        let (mut rank, mut turn) = (self.order.rank, turn);
        let mut turns = cut.range(rank).end - cut.range(rank).start - turn;
        for progress in self.past.iter().rev() {
            let (rests, at) = (EvenCut { total: cut.total, parts: progress.ranks }, cut.range(rank).start + turn);
            rank = rests.part_of(at);
            turns = turns.min(rests.range(rank).end - at);
            turn = progress.turns + at - rests.range(rank).start;
            cut = EvenCut { total: cut.total + progress.ranks * progress.turns, parts: progress.ranks };
        }
        let own = cut.range(rank);
        let windows = EvenCut { total: own.end - own.start, parts: (own.end - own.start).div_ceil(window) };
        let Range { start, end } = windows.range(windows.part_of(turn));
        Stretch { window: own.start + start..own.start + end, offset: turn - start, turns: turns.min(end - turn) }
    }
}
