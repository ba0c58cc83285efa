//! Which part of an image is resampled, and to what size. The arithmetic is torchvision's.

use crate::hash::{below, nth, unit};
use std::ops::Range;

/// Pairs are of height and width.
#[derive(Clone, Debug)]
pub enum Region {
    /// The whole image is resized, and then its middle is kept.
    Whole {
        /// The size that it is resized to.
        size: Size,
        /// The size that is kept, if not all. It must fit.
        crop: Option<[u64; 2]>,
    },
    /// A random box is cut out, and then resized.
    Random {
        /// The size of the result.
        size: [u64; 2],
        /// The least and the greatest share of the image's area.
        scale: [f64; 2],
        /// The least and the greatest ratio of width to height.
        ratio: [f64; 2],
        /// Names the random draw.
        key: u64,
    },
}

/// What a whole image is resized to.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    /// This height and width.
    Exact([u64; 2]),
    /// This length of the shorter side, with the other in proportion.
    Shorter(u64),
}

/// How one axis is resampled.
pub(super) struct Span {
    /// The indices that may be read. The filter takes the ends of this range for the image's edges.
    pub read: Range<u64>,
    /// The stretch that the output covers, counted from the start of `read`.
    pub start: f64,
    pub len: f64,
    pub output: u64,
}

impl Span {
    /// Leaves these indices as they are.
    pub fn unchanged(read: Range<u64>) -> Self {
        let len = read.end - read.start;
        Self { read, start: 0.0, len: len as f64, output: len }
    }
}

/// A random box is drawn so many times, until one fits.
const ATTEMPTS: u64 = 10;
/// No filter reaches further than this, in pixels of the coarser side.
const REACH: f64 = 2.0;

impl Size {
    fn of(self, input: [u64; 2]) -> [u64; 2] {
        match self {
            Self::Exact(size) => size,
            Self::Shorter(size) => input.map(|len| size.saturating_mul(len) / input[0].min(input[1]).max(1)),
        }
    }
}

impl Region {
    pub(super) fn output(&self, input: [u64; 2]) -> [u64; 2] {
        match *self {
            Self::Whole { size, crop } => crop.unwrap_or_else(|| size.of(input)),
            Self::Random { size, .. } => size,
        }
    }

    /// For an image that is not empty.
    pub(super) fn spans(&self, input: [u64; 2], draw: u64) -> [Span; 2] {
        let output = self.output(input);
        match *self {
            Self::Whole { size, .. } => [0, 1].map(|axis| middle(input[axis], size.of(input)[axis], output[axis])),
            Self::Random { scale, ratio, key, .. } => {
                let [rows, columns] = random_box(input, scale, ratio, nth(draw, key));
                let span =
                    |read: Range<u64>, output| Span { start: 0.0, len: (read.end - read.start) as f64, read, output };
                [span(rows, output[0]), span(columns, output[1])]
            }
        }
    }
}

/// The middle `output` indices of an axis that is resized from `input` to `resized`.
fn middle(input: u64, resized: u64, output: u64) -> Span {
    let first = (resized.saturating_sub(output) as f64 / 2.0).round_ties_even();
    let [start, end] = [first, first + output as f64].map(|at| at * input as f64 / resized as f64);
    let reach = REACH * (input as f64 / resized as f64).max(1.0) + 1.0;
    let read = (start - reach) as u64..input.min((end + reach) as u64);
    let (start, end) = (start - read.start as f64, end - read.start as f64);
    // Rounding must not take the end past the image's.
    let len = if start + (end - start) > end { (end - start).next_down() } else { end - start };
    Span { read, start, len, output }
}

/// The rows and the columns of a box. `stream` names its random numbers.
fn random_box(input: [u64; 2], scale: [f64; 2], ratio: [f64; 2], stream: u64) -> [Range<u64>; 2] {
    let between = |[low, high]: [f64; 2], number| low + (high - low) * unit(nth(stream, number));
    let [height, width] = input.map(|len| len as f64);
    for attempt in 0..ATTEMPTS {
        let area = height * width * between(scale, 2 * attempt);
        let aspect = between(ratio.map(f64::ln), 2 * attempt + 1).exp();
        let size = [area / aspect, area * aspect].map(|square| square.sqrt().round_ties_even() as u64);
        if (1..=input[0]).contains(&size[0]) && (1..=input[1]).contains(&size[1]) {
            return [0, 1].map(|axis| {
                let start = below(nth(stream, 2 * ATTEMPTS + axis as u64), input[axis] - size[axis] + 1);
                start..start + size[axis]
            });
        }
    }
    // The largest box in the middle that has an allowed ratio.
    let size = [height.min(width / ratio[0]), width.min(height * ratio[1])];
    [0, 1].map(|axis| {
        let len = (size[axis].round_ties_even() as u64).max(1);
        let start = (input[axis] - len) / 2;
        start..start + len
    })
}
