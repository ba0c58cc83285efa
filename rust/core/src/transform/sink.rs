//! Takes source bytes in output order, and writes them out through a [`Chain`].
//!
//! Work is done a block at a time in the first-level cache, so however many steps there are, memory is read once and
//! written once.

use super::chain::{Chain, Step};
use crate::simd::{self, Ahead};

/// Bytes in a block, at the widest step.
const BLOCK: usize = 4096;
/// The most that [`Sink::fill`] can be asked for.
pub const MAX_FILL: usize = 2048;
const LINE: usize = 64;
/// Input is held after a line of room, so that the end of a span can be put there by a copy of a fixed size.
const INPUT: usize = LINE + BLOCK + MAX_FILL;

#[repr(C, align(64))]
pub struct BlockBuffers {
    input: [u8; INPUT],
    between: [[u8; BLOCK]; 2],
}

impl Default for BlockBuffers {
    fn default() -> Self {
        Self { input: [0; INPUT], between: [[0; BLOCK]; 2] }
    }
}

pub struct Sink<'a> {
    input: &'a mut [u8; INPUT],
    held: usize,
    /// Input bytes that make the next block, and every block after it.
    due: usize,
    block: usize,
    /// With no steps and no streaming, bytes go straight to the output.
    plain: bool,
    /// Whether there are no steps.
    is_copy: bool,
    output: Output<'a>,
}

struct Output<'a> {
    rest: &'a mut [u8],
    chain: &'a Chain,
    shape: &'a [u64],
    between: &'a mut [[u8; BLOCK]; 2],
    elements: u64,
    stream: bool,
}

impl<'a> Sink<'a> {
    /// `out` takes whole samples of `shape`. With `stream` it is written around the cache.
    pub fn new(
        out: &'a mut [u8],
        chain: &'a Chain,
        shape: &'a [u64],
        stream: bool,
        blocks: &'a mut BlockBuffers,
    ) -> Self {
        let sizes = chain.steps.iter().map(Step::size);
        let block = (BLOCK >> sizes.fold(chain.from.size(), usize::max).ilog2()) * chain.from.size();
        // A short first block lets the others start on a cache line.
        let lead = if stream { out.as_ptr().align_offset(64) / chain.to.size() * chain.from.size() } else { 0 };
        let output = Output { rest: out, chain, shape, between: &mut blocks.between, elements: 0, stream };
        let (due, plain) = (if lead > 0 { lead } else { block }, chain.steps.is_empty() && !stream);
        Self { input: &mut blocks.input, held: 0, due, block, plain, is_copy: chain.steps.is_empty(), output }
    }

    /// As many bytes at `next` will be wanted soon.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8], next: *const u8) {
        if self.plain {
            simd::copy_ahead(self.output.claim(bytes.len()), bytes, next);
        } else if self.is_copy && bytes.len() >= LINE {
            self.push_lines(bytes, next);
        } else if self.held + bytes.len() < self.due {
            self.hold(bytes, next);
        } else {
            self.push_blocks(bytes, next);
        }
    }

    #[inline(always)]
    fn hold(&mut self, bytes: &[u8], next: *const u8) {
        simd::copy_ahead(&mut self.input[LINE + self.held..][..bytes.len()], bytes, next);
        self.held += bytes.len();
    }

    /// Streams whole cache lines straight from the source. Only a line that is shared between spans is put together here.
    #[inline(always)]
    fn push_lines(&mut self, bytes: &[u8], next: *const u8) {
        let head = self.output.rest.as_ptr().wrapping_add(self.held).align_offset(LINE);
        self.input[LINE + self.held..][..LINE].copy_from_slice(&bytes[..LINE]);
        let (to, held) = (self.output.claim(self.held + head), &self.input[LINE..][..self.held + head]);
        match (to.as_chunks_mut(), held.as_chunks()) {
            ((to, []), (held, _)) => simd::stream_lines(to, held, next),
            _ => simd::stream(to, held, Ahead::NONE),
        }
        let (lines, tail) = bytes[head..].as_chunks();
        simd::stream_lines(self.output.claim(lines.len() * LINE).as_chunks_mut().0, lines, next.wrapping_add(head));
        simd::prefetch(next.wrapping_add(bytes.len() - 1), 1);
        self.input[tail.len()..][..LINE].copy_from_slice(&bytes[bytes.len() - LINE..]);
        (self.held, self.due) = (tail.len(), self.block);
    }

    fn push_blocks(&mut self, mut bytes: &[u8], next: *const u8) {
        let first = bytes.as_ptr().addr();
        let after = |part: &[u8]| next.wrapping_add(part.as_ptr().addr() - first);
        if self.held > 0 {
            let head;
            (head, bytes) = bytes.split_at(self.due - self.held);
            self.hold(head, next);
            self.output.write(&self.input[LINE..][..self.due], Ahead::NONE);
            (self.held, self.due) = (0, self.block);
        }
        while let Some(block) = bytes.split_off(..self.due) {
            self.output.write(block, Ahead { start: after(block), len: block.len() });
            self.due = self.block;
        }
        self.hold(bytes, after(bytes));
    }

    /// Lets `write` produce the next `len` bytes in place.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, write: impl FnOnce(&mut [u8])) {
        if self.plain {
            return write(self.output.claim(len));
        }
        write(&mut self.input[LINE + self.held..][..len]);
        self.held += len;
        if self.held >= self.due {
            self.write_held();
        }
    }

    fn write_held(&mut self) {
        let mut start = LINE;
        while self.held >= self.due {
            self.output.write(&self.input[start..][..self.due], Ahead::NONE);
            (start, self.held, self.due) = (start + self.due, self.held - self.due, self.block);
        }
        self.input.copy_within(start..start + self.held, LINE);
    }

    pub fn finish(mut self) {
        if self.held > 0 {
            self.output.write(&self.input[LINE..][..self.held], Ahead::NONE);
        }
        assert!(self.output.rest.is_empty(), "a sample left part of its room unwritten");
    }
}

impl<'a> Output<'a> {
    #[inline(always)]
    fn claim(&mut self, len: usize) -> &'a mut [u8] {
        self.rest.split_off_mut(..len).expect("a sample fits its room")
    }

    fn write(&mut self, block: &[u8], ahead: Ahead) {
        if !self.stream {
            // The processor's own prefetcher does the rest, but stops at each page.
            simd::prefetch(ahead.start, ahead.len.min(512));
        }
        let count = block.len() >> self.chain.from.size().ilog2();
        let out = self.claim(count * self.chain.to.size());
        let [one, other] = &mut *self.between;
        let (mut last, mut next) = (&mut one[..], &mut other[..]);
        let mut len = block.len();
        for (number, step) in self.chain.steps.iter().enumerate() {
            let from = if number == 0 { block } else { &last[..len] };
            len = count * step.size();
            let to = if number + 1 == self.chain.steps.len() && !self.stream { &mut *out } else { &mut next[..len] };
            match step {
                Step::Cast(cast) => cast.apply(from, to),
                Step::Scale(scale) => {
                    scale.apply(from, to, self.elements, self.shape[scale.axis_after..].iter().product())
                }
            }
            std::mem::swap(&mut last, &mut next);
        }
        if self.stream {
            simd::stream(out, if self.chain.steps.is_empty() { block } else { &last[..len] }, ahead);
        }
        self.elements += count as u64;
    }
}
