//! Packs whole documents by best fit, longest first.
//!
//! A document that is longer than a row first fills rows by itself. What is left of it, its *tail*, shares a row with
//! the tails of others. Those documents are the *members* of a *bin*, whose rows are their full ones and then that one.

use crate::lookup::Lookup;
use std::{collections::BinaryHeap, ops::Range};

/// Documents are fitted among their neighbours, so that consecutive rows read the same part of the disk. A group has
/// at least so many documents, and enough for so many rows. Its last row may be nearly empty.
const GROUP_DOCUMENTS: usize = 1 << 14;
const GROUP_ROWS: u64 = 1 << 10;

pub(super) struct Bins {
    length: u64,
    pub rows: u64,
    /// The first row of each bin.
    first_rows: Lookup,
    /// Where each bin's members start, and where those of the last end.
    bounds: Vec<u32>,
    members: Vec<u32>,
}

pub(super) struct Builder {
    bins: Bins,
    first_rows: Vec<u64>,
    /// The number and length of each document in the group so far, and the sum of those lengths.
    group: Vec<(u32, u64)>,
    held: u64,
    documents: u32,
}

impl Bins {
    pub fn builder(length: u64) -> Builder {
        let bins = Self { length, rows: 0, first_rows: Lookup::default(), bounds: vec![0], members: Vec::new() };
        Builder { bins, first_rows: Vec::new(), group: Vec::new(), held: 0, documents: 0 }
    }

    /// The members of the bin that has a row, and which of its rows that is.
    pub fn find(&self, row: u64) -> (&[u32], u64) {
        let bin = self.first_rows.find(row);
        (&self.members[self.bounds[bin] as usize..self.bounds[bin + 1] as usize], row - self.first_rows.start(bin))
    }

    /// Calls `visit` with each member that lies in a bin's `row`, and with the places of it that do.
    pub fn each_piece(&self, lengths: &[u64], mut row: u64, mut visit: impl FnMut(usize, Range<u64>)) {
        for (member, &length) in lengths.iter().enumerate() {
            match row.checked_sub(self.full_rows(length)) {
                Some(later) => row = later,
                None => return visit(member, row * self.length..(row + 1) * self.length),
            }
        }
        for (member, &length) in lengths.iter().enumerate() {
            visit(member, self.full_rows(length) * self.length..length);
        }
    }

    /// Those that a document fills before its tail, which is never empty.
    fn full_rows(&self, length: u64) -> u64 {
        if length <= self.length { 0 } else { (length - 1) / self.length }
    }
}

impl Builder {
    /// Takes the next document's length.
    pub fn add(&mut self, length: u64) {
        if length > 0 {
            self.group.push((self.documents, length));
            self.held += length;
        }
        self.documents += 1;
        if self.group.len() >= GROUP_DOCUMENTS && self.held >= GROUP_ROWS * self.bins.length {
            self.close_group();
        }
    }

    pub fn finish(mut self) -> Bins {
        self.close_group();
        Bins { first_rows: Lookup::compact(self.first_rows), ..self.bins }
    }

    /// Bins come in the order of the documents that opened them, so that they are not sorted by length.
    fn close_group(&mut self) {
        let Self { bins, group, first_rows, .. } = self;
        let tails = group.iter().map(|&(_, length)| (length - bins.full_rows(length) * bins.length) as u32);
        let openers = best_fit(tails, bins.length as u32);
        // By opener: the members and the full rows of its bin.
        let mut sizes = vec![(0u32, 0u64); group.len()];
        for (&opener, &(_, length)) in openers.iter().zip(&*group) {
            let (members, rows) = &mut sizes[opener as usize];
            (*members, *rows) = (*members + 1, *rows + bins.full_rows(length));
        }
        // From here on, `members` says where the bin's next member goes.
        let mut end = bins.members.len() as u32;
        for (members, rows) in sizes.iter_mut().filter(|(members, _)| *members > 0) {
            first_rows.push(bins.rows);
            (*members, end, bins.rows) = (end, end + *members, bins.rows + *rows + 1);
            bins.bounds.push(end);
        }
        bins.members.resize(end as usize, 0);
        for (&opener, (number, _)) in openers.iter().zip(group.drain(..)) {
            let (next, _) = &mut sizes[opener as usize];
            bins.members[*next as usize] = number;
            *next += 1;
        }
        self.held = 0;
    }
}

/// Puts each size, largest first, into the fullest row that has room. Returns for each the one that opened its row.
fn best_fit(sizes: impl Iterator<Item = u32>, length: u32) -> Vec<u32> {
    let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let part = |both: u64| ((both >> 32) as u32, both as u32);
    // Of equal sizes, the last open the rows with the most documents. Reversing the bits spreads those out.
    let mut items: Vec<u64> =
        sizes.zip(0u32..).map(|(size, number)| join(length - size, number.reverse_bits())).collect();
    items.sort_unstable();
    let mut openers = vec![0; items.len()];
    // Each row is its room and its opener. Sizes only fall, so a row that comes to fit has less room than all that do.
    let (mut fitting, mut too_full) = (Vec::new(), BinaryHeap::new());
    let least = items.last().map_or(0, |&item| length - part(item).0);
    for (size, number) in items.into_iter().map(part).map(|(lack, number)| (length - lack, number.reverse_bits())) {
        while too_full.peek().is_some_and(|&row| part(row).0 >= size) {
            fitting.extend(too_full.pop());
        }
        let (room, opener) = fitting.pop().map_or((length, number), part);
        openers[number as usize] = opener;
        match room - size {
            left if left >= size => fitting.push(join(left, opener)),
            left if left >= least => too_full.push(join(left, opener)),
            _ => {}
        }
    }
    openers
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn leaves_the_room_that_a_plain_best_fit_does(sizes in prop::collection::vec(1..=40u32, 0..200)) {
            let mut rooms = vec![40; sizes.len()];
            let openers = best_fit(sizes.iter().copied(), 40);
            openers.iter().zip(&sizes).for_each(|(&opener, size)| rooms[opener as usize] -= size);
            rooms.retain(|&room| room < 40);
            rooms.sort_unstable();

            let (mut sorted, mut expected) = (sizes, Vec::new());
            sorted.sort_unstable();
            for size in sorted.into_iter().rev() {
                match expected.iter_mut().filter(|room| **room >= size).min() {
                    Some(room) => *room -= size,
                    None => expected.push(40 - size),
                }
            }
            expected.sort_unstable();
            prop_assert_eq!(rooms, expected);
        }
    }
}
