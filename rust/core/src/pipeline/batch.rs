//! A batch's buffers, and the one rule that keeps threads apart in them: each writes the bytes of its own samples.
#![allow(unsafe_code)]

use crate::{
    Result,
    error::require,
    gather::{FieldLayout, OutputSlice},
};
use std::ops::Range;

/// Memory that the caller lends.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: *mut u8,
    pub len: usize,
}

// SAFETY: whoever makes a `Batch` promises that its buffers may be written from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// Columns that the loader adds to a batch.
#[derive(Clone, Copy, Default, serde::Deserialize)]
pub struct Extras {
    /// Each sample's index, as int64.
    pub index: bool,
    /// Whether each sample is not a repeat, as a byte.
    pub valid: bool,
}

pub struct Batch {
    layouts: Vec<FieldLayout>,
    /// Each field's values, and its lengths if it has any; then the extras.
    buffers: Vec<Buffer>,
    extras: Extras,
}

impl Batch {
    /// Fails unless the buffers have exactly the sizes that `samples` samples need.
    pub fn new(samples: usize, layouts: Vec<FieldLayout>, extras: Extras, buffers: Vec<Buffer>) -> Result<Self> {
        let fields = layouts.iter().flat_map(|layout| [Some(layout.values(0..samples)), layout.lengths(0..samples)]);
        let added = [extras.index.then_some(8 * samples), extras.valid.then_some(samples)];
        let sizes = fields.flatten().map(|bytes| bytes.end).chain(added.into_iter().flatten());
        require!(sizes.eq(buffers.iter().map(|buffer| buffer.len)), "the buffers do not fit the batch");
        Ok(Self { layouts, buffers, extras })
    }

    pub fn bytes(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.len).sum()
    }

    /// The rooms of some samples: one per field, then those of their indices and their validity.
    ///
    /// # Safety
    /// The buffers must be alive and distinct, and nothing else may use these samples' bytes while the rooms live.
    #[expect(clippy::mut_from_ref, reason = "the buffers are lent, not owned")]
    pub unsafe fn rooms(&self, samples: Range<usize>, stream: bool) -> (Vec<OutputSlice<'_>>, &mut [u8], &mut [u8]) {
        let mut buffers = self.buffers.iter();
        let mut next =
            |bytes: Option<Range<usize>>| match bytes.map(|bytes| (buffers.next().expect("counted in `new`"), bytes)) {
                Some((buffer, bytes)) if !bytes.is_empty() => {
                    assert!(bytes.end <= buffer.len);
                    // SAFETY: the range is within the buffer, and the caller vouches for the rest.
                    unsafe { std::slice::from_raw_parts_mut(buffer.start.add(bytes.start), bytes.len()) }
                }
                _ => &mut [],
            };
        let rooms = self.layouts.iter().map(|layout| {
            let (values, lengths) = (next(Some(layout.values(samples.clone()))), next(layout.lengths(samples.clone())));
            OutputSlice { layout, stream: stream && values.len() >= 64 << 10, values, lengths }
        });
        let rooms = rooms.collect();
        (
            rooms,
            next(self.extras.index.then_some(8 * samples.start..8 * samples.end)),
            next(self.extras.valid.then_some(samples)),
        )
    }
}
