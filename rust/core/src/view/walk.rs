//! Goes through a [`Cut`] of one sample in output order, in the longest pieces that it can.

use super::cut::{Cut, Run, SampleContext};
use crate::Result;
use std::ops::Range;

pub trait Visitor {
    /// `len` consecutive bytes.
    fn span(&mut self, address: u64, len: u64) -> Result<()>;
    /// `count` cells of `cell` bytes, `step` bytes apart.
    fn cells(&mut self, address: u64, count: u64, step: i64, cell: u64) -> Result<()>;
    fn padding(&mut self, len: u64) -> Result<()>;
    /// `count` lines that are `step` bytes apart.
    fn lines(&mut self, address: u64, count: u64, step: i64, line: &[Part]) -> Result<()> {
        each_line(self, address, count, step, line)
    }
}

/// Some of a line, which is the last axis that is cut. Offsets count from the line's address.
#[derive(Clone, Copy)]
pub enum Part {
    Span { offset: u64, len: u64 },
    Cells { offset: u64, count: u64, step: i64, cell: u64 },
    Padding { len: u64 },
}

/// What [`Visitor::lines`] does by default.
#[inline(always)]
pub fn each_line<V: Visitor + ?Sized>(
    visitor: &mut V,
    mut at: u64,
    count: u64,
    step: i64,
    line: &[Part],
) -> Result<()> {
    for _ in 0..count {
        for &part in line {
            match part {
                Part::Span { offset, len } => visitor.span(at + offset, len),
                Part::Cells { offset, count, step, cell } => visitor.cells(at + offset, count, step, cell),
                Part::Padding { len } => visitor.padding(len),
            }?;
        }
        at = at.wrapping_add_signed(step);
    }
    Ok(())
}

#[derive(Default)]
struct Axis {
    runs: Vec<Run>,
    /// Source bytes from one index to the next.
    stride: u64,
    /// Output bytes per index.
    bytes: u64,
}

impl Axis {
    fn part(&self, run: &Run, cell: u64) -> Part {
        let (step, len) = (run.step * self.stride as i64, run.len * cell);
        match run.start.map(|start| start * self.stride) {
            None => Part::Padding { len },
            Some(offset) if step == cell as i64 || run.len <= 1 => Part::Span { offset, len },
            Some(offset) => Part::Cells { offset, count: run.len, step, cell },
        }
    }
}

/// Reused from sample to sample, so that nothing is allocated.
#[derive(Default)]
pub struct Walk {
    /// The source's shape before [`Self::prepare`], and the output's after.
    pub shape: Vec<u64>,
    axes: Vec<Axis>,
    /// The axes past this many are whole and contiguous, and together make one cell.
    depth: usize,
    cell: u64,
    line: Vec<Part>,
    spare: Vec<Run>,
}

impl Walk {
    pub fn prepare(&mut self, cut: &Cut, element: u64, context: SampleContext) -> Result<()> {
        if self.axes.len() < cut.axes.len() {
            self.axes.resize_with(cut.axes.len(), Axis::default);
        }
        let mut bytes = element;
        (self.depth, self.cell) = (cut.axes.len(), element);
        for (number, (axis, plan)) in self.axes.iter_mut().zip(&cut.axes).enumerate().rev() {
            let mut len = self.shape[plan.source];
            axis.runs.clear();
            axis.runs.push(Run { start: Some(0), len, step: 1 });
            for step in &plan.moves {
                self.spare.clear();
                step.runs(len, context, |run| run.through(&axis.runs, &mut self.spare))?;
                std::mem::swap(&mut axis.runs, &mut self.spare);
                len = step.len(len);
            }
            (axis.stride, axis.bytes) = (element * self.shape[plan.source + 1..].iter().product::<u64>(), bytes);
            bytes *= len;
            let from_start = matches!(axis.runs[..], [Run { start: Some(0), step: 1, .. }]);
            if self.depth == number + 1 && from_start && (axis.stride == self.cell || len == 1) {
                (self.depth, self.cell) = (number, bytes);
            }
        }
        if bytes == 0 {
            (self.depth, self.cell) = (0, 0);
        }
        self.line.clear();
        if let Some(axis) = self.axes[..self.depth].last() {
            self.line.extend(axis.runs.iter().map(|run| axis.part(run, self.cell)));
        }
        cut.reshape(&mut self.shape);
        Ok(())
    }

    /// From the lowest to past the highest index that the prepared cut takes for one axis of its output.
    pub fn reach(&self, axis: usize) -> Range<u64> {
        let runs = self.axes[axis].runs.iter().filter(|run| run.len > 0);
        let reached = runs.filter_map(|run| Some(hull(run.start?, run.len, run.step, 1)));
        reached.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
    }

    /// Visits the prepared sample, whose source starts at `address`.
    pub fn run(&self, address: u64, visitor: &mut impl Visitor) -> Result<()> {
        match self.depth {
            0 => visitor.span(address, self.cell),
            1 => each_line(visitor, address, 1, 0, &self.line),
            _ => self.descend(0, address, visitor),
        }
    }

    fn descend(&self, level: usize, address: u64, visitor: &mut impl Visitor) -> Result<()> {
        let axis = &self.axes[level];
        for run in &axis.runs {
            let Some(start) = run.start else {
                visitor.padding(run.len * axis.bytes)?;
                continue;
            };
            let (mut at, step) = (address + start * axis.stride, run.step * axis.stride as i64);
            if level + 2 == self.depth {
                visitor.lines(at, run.len, step, &self.line)?;
                continue;
            }
            for _ in 0..run.len {
                self.descend(level + 1, at, visitor)?;
                at = at.wrapping_add_signed(step);
            }
        }
        Ok(())
    }
}

/// The addresses from the lowest of some cells to the end of the highest. There must be a cell.
#[inline(always)]
pub fn hull(address: u64, count: u64, step: i64, cell: u64) -> Range<u64> {
    let last = address.wrapping_add_signed((count - 1) as i64 * step);
    address.min(last)..address.max(last) + cell
}

/// Cells this far apart, or this large, are read one by one and not as their [`hull`].
pub fn is_scattered(step: i64, cell: u64) -> bool {
    step.unsigned_abs() > 4096 || cell > 64
}

/// Reports the addresses that a walk reads.
pub(super) struct Footprint<F>(pub F);

impl<F: FnMut(Range<u64>)> Visitor for Footprint<F> {
    fn span(&mut self, address: u64, len: u64) -> Result<()> {
        self.0(address..address + len);
        Ok(())
    }

    fn cells(&mut self, address: u64, count: u64, step: i64, cell: u64) -> Result<()> {
        if is_scattered(step, cell) {
            return (0..count as i64).try_for_each(|at| self.span(address.wrapping_add_signed(at * step), cell));
        }
        self.0(hull(address, count, step, cell));
        Ok(())
    }

    fn padding(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}
