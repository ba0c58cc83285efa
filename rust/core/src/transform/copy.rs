//! The pass that cuts a sample and runs a chain on its elements, and the loops that move its bytes.

use super::{
    Chain,
    pass::{Pass, Target, Work, bytes_of, repeat, whole},
    sink::{MAX_FILL, Sink},
};
use crate::{
    Result,
    decode::Decoded,
    fetch::Reader,
    format::DType,
    simd,
    view::{Cut, SampleContext, Visitor, hull, is_scattered},
};
use std::{ops::Range, sync::Arc};

pub(super) struct CopyPass {
    pub cut: Option<Arc<Cut>>,
    pub chain: Arc<Chain>,
}

impl Pass for CopyPass {
    fn dtype(&self) -> DType {
        self.chain.to
    }

    fn measure(&self, shape: &mut Vec<u64>) -> u64 {
        if let Some(cut) = &self.cut {
            cut.reshape(shape);
        }
        shape.iter().fold(self.chain.to.size() as u64, |bytes, &len| bytes.saturating_mul(len))
    }

    fn part_read(&self, context: SampleContext, Work { walk, .. }: &mut Work) -> Result<[Range<u64>; 2]> {
        let Some(cut) = &self.cut else { return Ok(whole(&walk.shape)) };
        let input = walk.shape.clone();
        walk.prepare(cut, self.chain.from.size() as u64, context)?;
        walk.shape = input;
        let place = |source| cut.axes.iter().position(|axis| axis.source == source).expect("a cut uses each axis");
        Ok([walk.reach(place(1)), walk.reach(place(2))])
    }

    fn run(&self, input: Decoded, context: SampleContext, target: Target, work: &mut Work) -> Result<()> {
        let (Work { walk, blocks, .. }, Decoded { reader, addresses }) = (work, input);
        if let Some(cut) = &self.cut {
            walk.prepare(cut, self.chain.from.size() as u64, context)?;
        }
        let (output, around_cache) = target.claim(bytes_of(&walk.shape, self.chain.to.size())?);
        let mut sink = Sink::new(output, &self.chain, &walk.shape, around_cache, blocks);
        let fill = self.cut.as_ref().map_or(&[][..], |cut| &cut.fill);
        let mut copier = Copier { reader, sink: &mut sink, fill, lead: 4096 };
        match self.cut {
            Some(_) => walk.run(addresses.start, &mut copier)?,
            None => copier.span(addresses.start, addresses.end - addresses.start)?,
        }
        sink.finish();
        Ok(())
    }
}

/// Copies what a walk visits into a sink.
struct Copier<'a, 'b, 'c> {
    reader: Reader<'a>,
    sink: &'b mut Sink<'c>,
    fill: &'b [u8],
    /// How far from each span lies one that will be wanted soon.
    lead: i64,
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

    fn padding(&mut self, len: u64) -> Result<()> {
        for done in (0..len as usize).step_by(MAX_FILL) {
            self.sink.fill(MAX_FILL.min(len as usize - done), |to| repeat(to, self.fill));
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
