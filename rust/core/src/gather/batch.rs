//! A batch's buffers, and the one rule that keeps threads apart in them: each writes the bytes of its own samples.
#![allow(unsafe_code)]

use super::layout::{BatchLayout, Content, FieldLayout};
use crate::{Result, error::require};
use std::ops::Range;

/// Memory that the caller lends.
#[derive(Clone, Copy)]
pub struct Buffer {
    /// The first byte.
    pub start: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

// SAFETY: whoever makes a `Batch` promises that its buffers may be written from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// A layout, with the memory for it.
pub struct Batch {
    pub(crate) layout: BatchLayout,
    buffers: Vec<Buffer>,
}

/// The bytes that some samples have in a batch. Those of a buffer that the batch lacks are empty.
pub(crate) struct OutputSlices<'a> {
    pub(super) fields: Vec<OutputSlice<'a>>,
    pub(super) index: &'a mut [u8],
    pub(super) valid: &'a mut [u8],
    pub(super) draws: &'a mut [u8],
}

/// The bytes that one field of some samples has in a batch.
pub(super) struct OutputSlice<'a> {
    pub layout: &'a FieldLayout,
    pub values: &'a mut [u8],
    pub lengths: &'a mut [u8],
    pub mask: &'a mut [u8],
    /// Whether to write the values around the cache.
    pub around_cache: bool,
}

impl Batch {
    /// Fails unless the buffers have exactly the layout's sizes.
    pub fn new(layout: BatchLayout, buffers: Vec<Buffer>) -> Result<Self> {
        require!(layout.sizes().eq(buffers.iter().map(|buffer| buffer.len)), "the buffers do not fit the batch");
        Ok(Self { layout, buffers })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.len).sum()
    }

    /// # Safety
    /// The buffers must be alive and distinct, and nothing else may use these samples' bytes while the slices live.
    pub(crate) unsafe fn slices(&self, samples: Range<usize>, around_cache: bool) -> OutputSlices<'_> {
        let empty =
            |layout| OutputSlice { layout, values: &mut [], lengths: &mut [], mask: &mut [], around_cache: false };
        let mut slices = OutputSlices {
            fields: self.layout.fields.iter().map(empty).collect(),
            index: &mut [],
            valid: &mut [],
            draws: &mut [],
        };
        for (spec, buffer) in self.layout.buffers.iter().zip(&self.buffers) {
            let range = self.layout.bytes(spec, samples.clone());
            if range.is_empty() {
                continue;
            }
            assert!(range.end <= buffer.len);
            // SAFETY: the range is within the buffer, and the caller vouches for the rest.
            let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.start.add(range.start), range.len()) };
            match spec.content {
                Content::Values(field) => {
                    slices.fields[field].around_cache = around_cache && bytes.len() >= 64 << 10;
                    slices.fields[field].values = bytes;
                }
                Content::Lengths(field) => slices.fields[field].lengths = bytes,
                Content::Mask(field) => slices.fields[field].mask = bytes,
                Content::Index => slices.index = bytes,
                Content::Valid => slices.valid = bytes,
                Content::Draw => slices.draws = bytes,
            }
        }
        slices
    }
}
