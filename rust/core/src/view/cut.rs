//! Windows, crops, flips and permutations, all as one thing: for each output axis, runs of indices on a source axis.

use crate::{
    Result,
    error::require,
    hash::{below, nth, unit},
};
use serde::Deserialize;

/// Some indices on each axis of a sample.
#[derive(Debug)]
pub struct Cut {
    /// The output's axes in order. Each source axis is used once.
    pub axes: Vec<AxisCut>,
    /// The element that padding consists of. It may be one byte, if all of its bytes are alike.
    pub fill: Vec<u8>,
}

/// One axis of a cut's output.
#[derive(Clone, Debug)]
pub struct AxisCut {
    /// The axis of the input that it comes from.
    pub source: usize,
    /// What is done to that axis, one after another.
    pub moves: Vec<Move>,
}

/// Takes some indices of one axis.
#[derive(Clone, Debug)]
pub enum Move {
    /// These runs, one after another.
    Take(Vec<Run>),
    /// The indices around a centre. Which centre is a digit of the sample's [`centre`](super::Location::centre).
    Window {
        /// The length of the window.
        size: u64,
        /// What lies beyond the ends of the axis.
        boundary: Boundary,
        /// The first centre.
        first: u64,
        /// The distance from one centre to the next.
        stride: u64,
        /// The number of centres.
        count: u64,
        /// The place value of this axis's digit.
        radix: u64,
    },
    /// The middle of the axis.
    CenterCrop {
        /// The length that is kept.
        size: u64,
        /// What becomes of a shorter axis. Its padding is shared between the ends.
        short: Short,
    },
    /// Consecutive indices from a random start.
    RandomCrop {
        /// The length that is kept.
        size: u64,
        /// The padding that is first added at each end.
        pad: u64,
        /// What becomes of an axis that is still shorter. It is padded at each end by as much as it lacks.
        short: Short,
        /// Names the random draw. Moves with the same key draw alike.
        key: u64,
    },
    /// The whole axis, reversed at random.
    Flip {
        /// The probability of reversing it.
        chance: f64,
        /// Names the random draw.
        key: u64,
    },
}

/// What a crop does to an axis that is shorter than its size.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Short {
    /// It fails.
    Refuse,
    /// It pads the axis to that size.
    Pad,
    /// It takes all of the axis.
    Keep,
}

/// How an axis is continued past its ends. The names are those of `numpy.pad`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    /// From the other end.
    Wrap,
    /// Mirrored about the last index.
    Reflect,
    /// With the last value.
    Edge,
    /// With padding.
    Constant,
}

/// What sets one sample's cut apart from another's.
#[derive(Clone, Copy)]
pub struct SampleContext {
    pub centre: u64,
    pub draw: u64,
}

/// Evenly spaced indices of an axis.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The first index. Without one, the run stands for padding.
    pub start: Option<u64>,
    /// The number of indices.
    pub len: u64,
    /// The distance from one to the next.
    pub step: i64,
}

impl Cut {
    /// Whether a sample may read far less than its stored rows.
    pub(crate) fn is_sparse(&self) -> bool {
        self.axes.iter().flat_map(|axis| &axis.moves).any(|step| matches!(step, Move::Take(_) | Move::Window { .. }))
    }

    /// Replaces a source's shape by the output's.
    pub(crate) fn reshape(&self, shape: &mut Vec<u64>) {
        let source = shape.len();
        for axis in &self.axes {
            shape.push(axis.moves.iter().fold(shape[axis.source], |len, step| step.len(len)));
        }
        shape.drain(..source);
    }
}

impl Move {
    /// The axis's length afterwards.
    pub(crate) fn len(&self, before: u64) -> u64 {
        match *self {
            Self::Take(ref runs) => runs.iter().map(|run| run.len).sum(),
            Self::CenterCrop { size, short: Short::Keep } => size.min(before),
            Self::RandomCrop { size, pad, short: Short::Keep, .. } => size.min(before + 2 * pad),
            Self::Window { size, .. } | Self::CenterCrop { size, .. } | Self::RandomCrop { size, .. } => size,
            Self::Flip { .. } => before,
        }
    }

    /// Calls `emit` with the runs that this takes from an axis of `len`.
    pub(crate) fn runs(&self, len: u64, context: SampleContext, mut emit: impl FnMut(Run)) -> Result<()> {
        let slack = |size: u64, pad: u64| {
            require!(
                size <= len + 2 * pad,
                "it is {len} long on an axis to be cropped to {size}. Crop less, or pass pad_if_needed=True or keep_short=True"
            );
            Ok(len + 2 * pad - size)
        };
        match *self {
            Self::Take(ref runs) => runs.iter().copied().for_each(emit),
            Self::Window { size, boundary, first, stride, count, radix } => {
                let centre = first + context.centre / radix % count * stride;
                boundary.runs(centre as i64 - (size / 2) as i64, size, len as i64, emit);
            }
            Self::CenterCrop { size, short: Short::Pad } if len < size => {
                Boundary::Constant.runs(-((size - len) as i64 / 2), size, len as i64, emit);
            }
            Self::CenterCrop { .. } => {
                let size = self.len(len);
                emit(Run { start: Some(slack(size, 0)? / 2), len: size, step: 1 });
            }
            Self::RandomCrop { pad, short, key, .. } => {
                let size = self.len(len);
                let pad = pad + if short == Short::Pad { size.saturating_sub(len + 2 * pad) } else { 0 };
                let start = below(nth(context.draw, key), slack(size, pad)? + 1) as i64 - pad as i64;
                Boundary::Constant.runs(start, size, len as i64, emit);
            }
            Self::Flip { chance, key } if len > 0 && unit(nth(context.draw, key)) < chance => {
                emit(Run { start: Some(len - 1), len, step: -1 });
            }
            Self::Flip { .. } => emit(Run { start: Some(0), len, step: 1 }),
        }
        Ok(())
    }
}

impl Boundary {
    /// The runs of `size` places from `at` on an axis of `len`, continued past its ends as `numpy.pad` does.
    fn runs(self, mut at: i64, size: u64, len: i64, mut emit: impl FnMut(Run)) {
        let end = at + size as i64;
        while at < end {
            let outside = if at < 0 { -at } else { end - at };
            let (start, most, step) = match self {
                _ if (0..len).contains(&at) => (Some(at), len - at, 1),
                Self::Wrap => (Some(at.rem_euclid(len)), len - at.rem_euclid(len), 1),
                Self::Reflect if len > 1 => match at.rem_euclid(2 * len - 2) {
                    phase if phase < len - 1 => (Some(phase), len - 1 - phase, 1),
                    phase => (Some(2 * len - 2 - phase), 2 * len - 2 - phase, -1),
                },
                Self::Reflect | Self::Edge => (Some(at.clamp(0, len - 1)), outside, 0),
                Self::Constant => (None, outside, 0),
            };
            let count = most.min(end - at);
            emit(Run { start: start.map(|start| start as u64), len: count as u64, step });
            at += count;
        }
    }
}

impl Run {
    /// Reads this run's indices as places in `inner`, and adds what is there to `out`.
    pub(crate) fn through(self, inner: &[Self], out: &mut Vec<Self>) {
        let Some(mut at) = self.start else { return out.push(self) };
        let mut left = self.len;
        while left > 0 {
            let (mut holder, mut offset) = (0, at);
            while offset >= inner[holder].len {
                offset -= inner[holder].len;
                holder += 1;
            }
            let holder = inner[holder];
            let len = left.min(match self.step {
                0 => left,
                1 => holder.len - offset,
                2.. => (holder.len - offset).div_ceil(self.step as u64),
                ..0 => offset / self.step.unsigned_abs() + 1,
            });
            let start = holder.start.map(|start| start.wrapping_add_signed(offset as i64 * holder.step));
            out.push(Self { start, len, step: holder.step * self.step });
            at = at.wrapping_add_signed(len as i64 * self.step);
            left -= len;
        }
    }
}
