//! Statistics of finite values, accumulated in float64.

use super::Cast;
use crate::{format::DType, simd};
use bytemuck::{Pod, Zeroable};

/// Values are widened and summed this many at a time, in the first-level cache.
const BLOCK: usize = 2048;
const LANES: usize = 8;

/// The statistics of some finite values.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Moments {
    /// The number of values.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// The sum of squared deviations from the mean.
    pub m2: f64,
    /// The least of them.
    pub min: f64,
    /// The greatest of them.
    pub max: f64,
}

impl Moments {
    /// Takes in the values that `other` describes.
    pub fn merge(&mut self, other: &Self) {
        if self.count == 0 {
            *self = *other;
        } else if other.count > 0 {
            let count = self.count.saturating_add(other.count);
            let (delta, share) = (other.mean - self.mean, other.count as f64 / count as f64);
            self.m2 += other.m2 + delta * delta * self.count as f64 * share;
            self.mean += delta * share;
            (self.count, self.min, self.max) = (count, self.min.min(other.min), self.max.max(other.max));
        }
    }

    /// Takes in whole elements of `dtype`. Types that are not real numbers are passed over.
    pub fn add(&mut self, dtype: DType, bytes: &[u8]) {
        widen(dtype, bytes, |values| self.merge(&Self::of(values)));
    }

    fn of(values: &mut [f64]) -> Self {
        let all = Self::assuming_finite(values);
        if all.mean.is_finite() {
            return all;
        }
        let mut kept = 0;
        for at in 0..values.len() {
            values[kept] = values[at];
            kept += usize::from(values[at].is_finite());
        }
        Self::assuming_finite(&values[..kept])
    }

    /// Sums around the first value, which keeps the variance of a block exact enough in one pass.
    fn assuming_finite(values: &[f64]) -> Self {
        let Some(&pivot) = values.first() else { return Self::default() };
        let (whole, rest) = values.as_chunks::<LANES>();
        let mut last = [pivot; LANES];
        last[..rest.len()].copy_from_slice(rest);
        let [sum, squares, min, max] = simd::dispatch(
            #[inline(always)]
            || {
                let (mut sum, mut squares, mut min, mut max) = ([0.0; LANES], [0.0; LANES], last, last);
                for part in [whole, &[last]] {
                    for lanes in part {
                        for lane in 0..LANES {
                            let (x, deviation) = (lanes[lane], lanes[lane] - pivot);
                            sum[lane] += deviation;
                            squares[lane] += deviation * deviation;
                            min[lane] = if min[lane] < x { min[lane] } else { x };
                            max[lane] = if max[lane] > x { max[lane] } else { x };
                        }
                    }
                }
                [sum, squares, min, max]
            },
        );
        let (sum, count) = (sum.iter().sum::<f64>(), values.len() as f64);
        Self {
            count: values.len() as u64,
            mean: pivot + sum / count,
            m2: (squares.iter().sum::<f64>() - sum * (sum / count)).max(0.0),
            min: min.into_iter().fold(pivot, f64::min),
            max: max.into_iter().fold(pivot, f64::max),
        }
    }
}

/// Calls `visit` with `bytes` as float64, a block at a time.
fn widen(dtype: DType, bytes: &[u8], mut visit: impl FnMut(&mut [f64])) {
    let Some(casts) = Cast::chain(dtype, DType::Float64) else { return };
    let (mut middle, mut wide) = ([0u8; BLOCK * 4], [0f64; BLOCK]);
    for block in bytes.chunks(BLOCK * dtype.size()) {
        let count = block.len() / dtype.size();
        let to = bytemuck::cast_slice_mut(&mut wide[..count]);
        match casts[..] {
            [] => to.copy_from_slice(block),
            [cast] => cast.apply(block, to),
            [first, .., second] => {
                first.apply(block, &mut middle[..count * 4]);
                second.apply(&middle[..count * 4], to);
            }
        }
        visit(&mut wide[..count]);
    }
}

/// Adds an array of shape (any, channels, `inner`) to the moments of each channel.
pub fn add_by_channel(channels: &mut [Moments], inner: usize, dtype: DType, bytes: &[u8]) {
    let run = inner * dtype.size();
    if let [only] = channels {
        return only.add(dtype, bytes);
    }
    if inner >= BLOCK {
        let count = channels.len();
        return bytes.chunks(run).enumerate().for_each(|(at, bytes)| channels[at % count].add(dtype, bytes));
    }
    // Short runs are first sorted into a queue per channel.
    let mut queues = vec![Vec::new(); channels.len()];
    let (mut channel, mut used) = (0, 0);
    widen(dtype, bytes, |values| {
        for &value in &*values {
            let queue = &mut queues[channel];
            queue.push(value);
            if queue.len() == 256 {
                channels[channel].merge(&Moments::of(queue));
                queue.clear();
            }
            used += 1;
            if used == inner {
                (channel, used) = (if channel + 1 == channels.len() { 0 } else { channel + 1 }, 0);
            }
        }
    });
    channels.iter_mut().zip(&mut queues).for_each(|(moments, queue)| moments.merge(&Moments::of(queue)));
}
