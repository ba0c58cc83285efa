//! The loops that move bytes.

use super::sink::{MAX_FILL, Sink};
use crate::{
    Result,
    fetch::Reader,
    simd,
    view::{Visitor, hull, is_scattered},
};

/// Copies what a walk visits into a sink.
pub struct Copier<'a, 'b, 'c> {
    pub reader: Reader<'a>,
    pub sink: &'b mut Sink<'c>,
    /// How far from each span lies one that will be wanted soon.
    pub lead: i64,
}

impl Visitor for Copier<'_, '_, '_> {
    #[inline(always)]
    fn span(&mut self, address: u64, len: u64) -> Result<()> {
        self.reader.each(address..address + len, |bytes| {
            self.sink.push(bytes, bytes.as_ptr().wrapping_offset(self.lead as isize))
        })
    }

    fn cells(&mut self, mut address: u64, mut count: u64, step: i64, cell: u64) -> Result<()> {
        if is_scattered(step, cell) {
            return (0..count as i64).try_for_each(|at| self.span(address.wrapping_add_signed(at * step), cell));
        }
        while count > 0 {
            let now = if count * cell <= MAX_FILL as u64 { count } else { MAX_FILL as u64 / cell };
            let from = self.reader.get(hull(address, now, step, cell))?;
            simd::prefetch(from.as_ptr().wrapping_offset(self.lead as isize), from.len().min(1024));
            self.sink.fill((now * cell) as usize, |to| strided(from, to, step as isize, cell as usize));
            (address, count) = (address.wrapping_add_signed(now as i64 * step), count - now);
        }
        Ok(())
    }

    fn zeros(&mut self, len: u64) -> Result<()> {
        for done in (0..len as usize).step_by(MAX_FILL) {
            self.sink.fill(MAX_FILL.min(len as usize - done), |to| to.fill(0));
        }
        Ok(())
    }

    #[inline(always)]
    fn expect_lines(&mut self, step: i64) {
        // A window's lines are too short for the processor to guess the next.
        self.lead = 4 * step;
    }
}

/// Fills `to` with cells that lie `step` apart in `from`, starting at its end if the step is negative.
fn strided(from: &[u8], to: &mut [u8], step: isize, cell: usize) {
    /// Known sizes and short steps, as in flips and changes of channel order, compile to vector shuffles.
    macro_rules! known {
        ($(($cell:literal: $($cells:literal)*))*) => {
            match cell {
                $($cell => match step.unsigned_abs() {
                    $(apart if apart == $cell * $cells => every::<$cell, $cells>(from, to, step < 0),)*
                    _ => any_step(from, to, step, $cell),
                },)*
                _ => any_step(from, to, step, cell),
            }
        };
    }
    simd::dispatch(
        #[inline(always)]
        || known!((1: 1 2 3 4) (2: 1 2 3 4) (3: 1) (4: 1 2 3 4) (8: 1) (12: 1)),
    );
}

#[inline(always)]
fn any_step(from: &[u8], to: &mut [u8], step: isize, cell: usize) {
    let mut at = if step < 0 { from.len() - cell } else { 0 };
    for to in to.chunks_exact_mut(cell) {
        to.copy_from_slice(&from[at..at + cell]);
        at = at.wrapping_add_signed(step);
    }
}

/// Takes every `APART`-th cell. The last has no cells after it, so it goes by itself.
#[inline(always)]
fn every<const CELL: usize, const APART: usize>(from: &[u8], to: &mut [u8], backwards: bool) {
    let (from, to) = (from.as_chunks::<CELL>().0, to.as_chunks_mut::<CELL>().0);
    let (groups, last) = (&from.as_chunks::<APART>().0[..to.len() - 1], to.len() - 1);
    to[if backwards { 0 } else { last }] = from[from.len() - 1];
    if backwards {
        for (to, group) in to[1..].iter_mut().rev().zip(groups) {
            *to = group[0];
        }
    } else {
        for (to, group) in to.iter_mut().zip(groups) {
            *to = group[0];
        }
    }
}

/// Small samples are asked for this many ahead, which doubles their rate.
const AHEAD: usize = 32;

/// The address to ask for while copying one of some rows of `len` bytes.
#[inline(always)]
pub fn wanted_after(rows: &[&[u8]], at: usize, len: usize) -> *const u8 {
    match len {
        ..256 => rows.get(at + AHEAD).unwrap_or(&rows[at]).as_ptr(),
        256..=8192 => rows.get(at + 1).unwrap_or(&rows[at]).as_ptr(),
        _ => rows[at].as_ptr().wrapping_add(4096),
    }
}

/// Copies rows of `len` bytes to `out`. The place of an empty row is left as it is.
pub fn rows(rows: &[&[u8]], len: usize, out: &mut [u8]) {
    /// A prefetch that misses the TLB holds up the instructions behind it, so the shorter this loop, the more rows
    /// are on their way at once. Finding the rows in the same loop halves its rate.
    #[inline(always)]
    fn small(rows: &[&[u8]], len: usize, out: &mut [u8]) {
        let copy = |row: &[u8], to: &mut [u8]| {
            if row.len() == len {
                to.copy_from_slice(row);
            }
        };
        let (first, coming) = rows.split_at(AHEAD.min(rows.len()));
        first.iter().for_each(|row| simd::prefetch(row.as_ptr(), len));
        let (most, last) = out.split_at_mut(coming.len() * len);
        for ((to, row), next) in most.chunks_exact_mut(len).zip(rows).zip(coming) {
            simd::prefetch(next.as_ptr(), len);
            copy(row, to);
        }
        last.chunks_exact_mut(len).zip(&rows[coming.len()..]).for_each(|(to, row)| copy(row, to));
    }
    /// Rows of a known size are copied without a call.
    macro_rules! known {
        ($($len:literal)*) => {
            match len {
                $($len => simd::dispatch(#[inline(always)] || small(rows, $len, out)),)*
                ..256 => small(rows, len, out),
                _ => {
                    for (at, (to, row)) in out.chunks_exact_mut(len).zip(rows).enumerate() {
                        if !row.is_empty() {
                            simd::copy_ahead(to, row, wanted_after(rows, at, len));
                        }
                    }
                }
            }
        };
    }
    if len > 0 {
        known!(1 2 4 8 16 32 64 128);
    }
}

/// Writes an array of `shape` into the corner of one of `padded`, and `pad`, one element, everywhere else.
pub fn pad(from: &[u8], shape: &[u64], to: &mut [u8], padded: &[u64], pad: &[u8]) {
    let done = if from.is_empty() {
        0
    } else if shape[1..] == padded[1..] {
        to[..from.len()].copy_from_slice(from);
        from.len()
    } else {
        let (from_size, to_size) = (from.len() / shape[0] as usize, to.len() / padded[0] as usize);
        for (from, to) in from.chunks(from_size).zip(to.chunks_mut(to_size)) {
            self::pad(from, &shape[1..], to, &padded[1..], pad);
        }
        to_size * shape[0] as usize
    };
    repeat(&mut to[done..], pad);
}

pub fn repeat(to: &mut [u8], element: &[u8]) {
    if element.iter().all(|&byte| byte == element[0]) {
        to.fill(element[0]);
    } else {
        to.chunks_exact_mut(element.len()).for_each(|to| to.copy_from_slice(element));
    }
}
