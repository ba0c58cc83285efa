//! A set of address ranges, merged where they touch.

use std::ops::Range;

#[derive(Default)]
pub struct Ranges {
    list: Vec<Range<u64>>,
    /// The length after the last merge.
    merged: usize,
    /// What has been added, with overlaps that only a merge finds.
    bytes: u64,
}

impl Ranges {
    #[inline]
    pub fn add(&mut self, range: Range<u64>) {
        match self.list.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if range.start <= last.end && last.start <= range.end => {
                self.bytes += last.start.saturating_sub(range.start) + range.end.saturating_sub(last.end);
                *last = last.start.min(range.start)..last.end.max(range.end);
            }
            _ => {
                self.bytes += range.end - range.start;
                self.list.push(range);
                // Overlapping windows add the same bytes again and again.
                if self.list.len() > 2 * self.merged + (1 << 16) {
                    self.merge();
                }
            }
        }
    }

    fn merge(&mut self) {
        self.list.sort_unstable_by_key(|range| range.start);
        self.list.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        self.merged = self.list.len();
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// No fewer than it covers.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Empties the set, in ascending order.
    pub fn drain(&mut self) -> std::vec::Drain<'_, Range<u64>> {
        self.merge();
        (self.merged, self.bytes) = (0, 0);
        self.list.drain(..)
    }
}
