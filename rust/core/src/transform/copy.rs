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
    view::{Cut, Part, SampleContext, Visitor, each_line, hull, is_scattered},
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
            self.sink.fill((now * cell) as usize, |to| strided([from], to, to.len(), step as isize, cell as usize));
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

    /// Lines that are in memory in one piece are found once, and copied in one loop.
    fn lines(&mut self, address: u64, count: u64, step: i64, line: &[Part]) -> Result<()> {
        // A window's lines are too short for the processor to guess the next.
        self.lead = 6 * step;
        let Some(reach) = reach(line).filter(|_| count > 0) else { return each_line(self, address, count, step, line) };
        let all = hull(address + reach.start, count, step, reach.end - reach.start);
        let Some(bytes) = self.reader.in_memory(all.clone()) else {
            return each_line(self, address, count, step, line);
        };
        let (first, len, lead) =
            (address + reach.start - all.start, (reach.end - reach.start) as usize, self.lead as isize);
        let mut lines =
            (0..count as i64).map(|number| &bytes[first.wrapping_add_signed(number * step) as usize..][..len]);
        if let [Part::Cells { count: cells, step, cell, .. }] = *line {
            let (size, mut left) = ((cells * cell) as usize, count as usize);
            let mut lines = lines.inspect(|line| simd::prefetch(line.as_ptr().wrapping_offset(lead), len.min(1024)));
            while let now @ 1.. = left.min(MAX_FILL / size) {
                self.sink.fill(now * size, |to| strided(&mut lines, to, size, step as isize, cell as usize));
                left -= now;
            }
            return Ok(());
        }
        simd::dispatch(
            #[inline(always)]
            || {
                for bytes in &mut lines {
                    for part in line {
                        let Part::Span { offset, len } = *part else { unreachable!("it would have no reach") };
                        let span = &bytes[(offset - reach.start) as usize..][..len as usize];
                        self.sink.push(span, span.as_ptr().wrapping_offset(lead));
                    }
                }
            },
        );
        Ok(())
    }
}

/// The offsets that a line lies within, if it is all spans, or one short run of close cells.
fn reach(line: &[Part]) -> Option<Range<u64>> {
    if let [Part::Cells { offset, count, step, cell }] = *line {
        return (!is_scattered(step, cell) && count * cell <= MAX_FILL as u64).then(|| hull(offset, count, step, cell));
    }
    let mut spans =
        line.iter().map(|part| if let Part::Span { offset, len } = *part { Some(offset..offset + len) } else { None });
    let first = spans.next()??;
    spans.try_fold(first, |all, span| span.map(|span| all.start.min(span.start)..all.end.max(span.end)))
}

/// Fills each `size` bytes of `to` with the cells that lie `step` apart in one of `lines`, starting at its end if the
/// step is negative.
fn strided<'a>(lines: impl IntoIterator<Item = &'a [u8]>, to: &mut [u8], size: usize, step: isize, cell: usize) {
    let pairs = to.chunks_exact_mut(size).zip(lines);
    /// Known sizes and short steps, as in flips and changes of channel order, compile to vector shuffles.
    macro_rules! known {
        ($(($cell:literal: $($cells:literal)*))*) => {
            match cell {
                $($cell => match step.unsigned_abs() {
                    $(apart if apart == $cell * $cells => for (to, from) in pairs {
                        every::<$cell, $cells>(from, to, step < 0)
                    },)*
                    _ => pairs.for_each(|(to, from)| any_step(from, to, step, $cell)),
                },)*
                _ => pairs.for_each(|(to, from)| any_step(from, to, step, cell)),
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
    if CELL == 1 && APART > 1 && simd::blocks::pick_bytes::<APART>(from, to, backwards) {
        return;
    }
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
