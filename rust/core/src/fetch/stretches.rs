//! The large reads of a sweep. Each lands in its thread's buffer, from which the wanted pieces are copied.
#![allow(unsafe_code)]

use super::{Reads, Span, StagedBytes, staging::Chunk};
use crate::{Result, simd};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use memmap2::MmapMut;
use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// How often a sweep that waits looks whether it should go on.
pub const WATCH: Duration = Duration::from_millis(50);

/// Some stored bytes, and the room in a load that is theirs alone.
#[derive(Clone, Copy)]
pub struct Piece {
    /// An address at first, and in a [`Stretch`] an offset in the file.
    pub start: u64,
    pub len: usize,
    pub to: *mut u8,
}

// SAFETY: a stretch keeps the chunks that its pieces point into.
unsafe impl Send for Piece {}

/// Pieces in pages of their own. With tiny samples they are a large part of a sweep's memory, which malloc would keep
/// from the system after the sweep has ended.
pub struct PieceList(MmapMut);

impl PieceList {
    /// So many empty ones, or `None` if memory has run out.
    pub fn new(count: usize) -> Option<Self> {
        MmapMut::map_anon(count * size_of::<Piece>()).ok().map(Self)
    }

    pub fn pieces(&mut self) -> &mut [Piece] {
        // SAFETY: a page is aligned for pieces, and all zeros is a valid one.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() / size_of::<Piece>()) }
    }
}

/// One read.
pub struct Stretch {
    span: Span,
    pieces: Vec<Piece>,
    _chunks: Arc<[Arc<Chunk>]>,
    outcomes: Sender<Result<()>>,
}

impl Stretch {
    /// Returns whether its step is still waited for.
    pub fn perform(self, reads: &Reads, buffer: &mut [u8]) -> bool {
        let outcome = reads.read(&self.span, &mut buffer[..self.span.len]).map(|()| {
            for piece in &self.pieces {
                let from = &buffer[..self.span.needed][(piece.start - self.span.offset) as usize..][..piece.len];
                // SAFETY: no one looks at the load until its last step, and so this one, has ended.
                let to = unsafe { std::slice::from_raw_parts_mut(piece.to, piece.len) };
                // It is next wanted up to a lap from now.
                if piece.len < 1024 { to.copy_from_slice(from) } else { simd::stream(to, from, simd::Ahead::NONE) }
            }
            simd::fence();
            reads
                .counters
                .swept_bytes
                .fetch_add(if self.pieces.is_empty() { 0 } else { self.span.len as u64 }, Relaxed);
        });
        self.outcomes.send(outcome).is_ok()
    }
}

/// The reads of a sector, as they end.
pub struct SweepStep {
    outcomes: Receiver<Result<()>>,
    left: usize,
    /// The load that has all its bytes once this step and those before it have ended, with the tick at which it ends.
    completed: Option<(u64, StagedBytes)>,
}

impl SweepStep {
    pub(super) fn new(
        reads: Vec<(Span, Vec<Piece>)>,
        chunks: Vec<Arc<Chunk>>,
        completed: Option<(u64, StagedBytes)>,
    ) -> (Self, Vec<Stretch>) {
        let ((sender, outcomes), chunks) = (crossbeam_channel::unbounded(), Arc::<[_]>::from(chunks));
        let stretch = |(span, pieces)| Stretch { span, pieces, _chunks: chunks.clone(), outcomes: sender.clone() };
        (Self { outcomes, left: reads.len(), completed }, reads.into_iter().map(stretch).collect())
    }

    /// Reads of which nothing is kept.
    pub fn for_timing(spans: Vec<Span>) -> (Self, Vec<Stretch>) {
        Self::new(spans.into_iter().map(|span| (span, Vec::new())).collect(), Vec::new(), None)
    }

    /// Waits for its reads while they are `wanted`, and returns the load that it completes, if any.
    ///
    /// Every earlier step must have been waited for, and have ended well.
    pub fn wait(mut self, wanted: impl Fn() -> bool) -> std::result::Result<Option<(u64, StagedBytes)>, Unfinished> {
        let mut asked = Instant::now();
        while self.left > 0 {
            match self.outcomes.recv_timeout(WATCH) {
                Ok(Ok(())) => self.left -= 1,
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return Err(Unfinished),
            }
            if asked.elapsed() >= WATCH {
                asked = wanted().then(Instant::now).ok_or(Unfinished)?;
            }
        }
        Ok(self.completed)
    }
}

/// Says that a read has failed, was not made, or is no longer wanted.
pub struct Unfinished;
