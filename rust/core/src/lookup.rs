//! Finds the interval that holds a number in constant time. A binary search over 5,000 extents halves the rate of
//! small samples.

#[derive(Debug, Default)]
pub struct Lookup {
    /// Ascending, followed by a sentinel.
    starts: Vec<u64>,
    /// For each run of `1 << shift` numbers, the interval that holds the first of them.
    buckets: Vec<u32>,
    shift: u32,
}

impl Lookup {
    /// `starts` must ascend. Equal neighbours are empty intervals.
    pub fn new(starts: Vec<u64>) -> Self {
        Self::with_buckets(2 * starts.len() as u64, starts)
    }

    /// For many intervals: it takes hardly more memory than `starts`, and searches a few of them.
    pub fn compact(starts: Vec<u64>) -> Self {
        Self::with_buckets(starts.len() as u64 / 8, starts)
    }

    fn with_buckets(most: u64, mut starts: Vec<u64>) -> Self {
        let last = starts.last().copied().unwrap_or(0);
        let shift = (last / most.max(2) + 1).next_power_of_two().trailing_zeros();
        starts.push(u64::MAX);
        let mut interval = 0;
        let buckets = (0..=last >> shift).map(|bucket| {
            while starts.len() > interval + 2 && starts[interval + 1] <= bucket << shift {
                interval += 1;
            }
            interval as u32
        });
        let mut buckets: Vec<u32> = buckets.collect();
        buckets.push(starts.len().saturating_sub(2) as u32);
        Self { starts, buckets, shift }
    }

    /// For intervals of these sizes laid end to end from 0. Also returns their total, or `None` past 2^62.
    pub fn of_sizes(sizes: impl IntoIterator<Item = u64>) -> Option<(Self, u64)> {
        let mut total = 0u64;
        let starts = sizes.into_iter().map(|size| {
            let start = total;
            total = total.checked_add(size).filter(|&sum| sum <= 1 << 62)?;
            Some(start)
        });
        Some((Self::new(starts.collect::<Option<_>>()?), total))
    }

    /// The last interval that starts at or before `at`, or the first if none does. There must be an interval.
    #[inline(always)]
    pub fn find(&self, at: u64) -> usize {
        self.finder()(at).0
    }

    /// [`Self::find`] for a tight loop, with the interval's start too.
    #[inline(always)]
    pub fn finder(&self) -> impl Fn(u64) -> (usize, u64) {
        let (starts, buckets, shift) = (&self.starts[..], &self.buckets[..], self.shift);
        #[inline(always)]
        move |at| {
            let bucket = ((at >> shift) as usize).min(buckets.len() - 2);
            let (low, high) = (buckets[bucket] as usize, buckets[bucket + 1] as usize);
            let interval = match high - low {
                0 | 1 => low + usize::from(starts[low + 1] <= at),
                _ => low + starts[low + 1..=high].partition_point(|&start| start <= at),
            };
            (interval, starts[interval])
        }
    }

    #[inline(always)]
    pub fn start(&self, interval: usize) -> u64 {
        self.starts[interval]
    }
}

/// A 32-bit division is several times faster on older processors.
#[inline]
pub fn divide(value: u64, by: u64) -> u64 {
    if (value | by) >> 32 == 0 { u64::from(value as u32 / by as u32) } else { value / by }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn agrees_with_a_scan(sizes in prop::collection::vec(prop_oneof![0..3u64, 0..5000u64], 1..60), first in 0..900u64) {
            let starts: Vec<u64> = sizes.iter().scan(first, |at, size| Some(std::mem::replace(at, *at + size))).collect();
            let lookup = if first % 2 == 0 { Lookup::new(starts.clone()) } else { Lookup::compact(starts.clone()) };
            for at in starts.iter().flat_map(|&start| [start.saturating_sub(1), start, start + 1, start + 9999]) {
                prop_assert_eq!(lookup.find(at), starts.iter().rposition(|&start| start <= at).unwrap_or(0));
            }
        }
    }
}
