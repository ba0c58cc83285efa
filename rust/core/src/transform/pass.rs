//! What every pass over a sample can do, and where it writes.

use super::sink::BlockBuffers;
use crate::{
    Error, Result,
    decode::Decoded,
    format::DType,
    view::{SampleContext, Walk},
};
use fast_image_resize::Resizer;
use std::ops::Range;

/// One trip over a sample: it reads an array, and writes another.
pub(super) trait Pass: Send + Sync {
    /// The type of the output.
    fn dtype(&self) -> DType;

    /// Replaces the input's shape by the output's, and returns the work of making it, as bytes to copy.
    fn measure(&self, shape: &mut Vec<u64>) -> u64;

    /// The memory that it takes in [`Work`] for an input of this shape.
    fn work_bytes(&self, _shape: &[u64]) -> u64 {
        0
    }

    /// The indices that it reads on axes 1 and 2 of `work.walk.shape`. Those are the rows and columns of an image.
    fn part_read(&self, _context: SampleContext, work: &mut Work) -> Result<[Range<u64>; 2]> {
        Ok(whole(&work.walk.shape))
    }

    /// Writes the output. `work.walk.shape` is the input's shape before, and must be the output's afterwards.
    fn run(&self, input: Decoded, context: SampleContext, target: Target, work: &mut Work) -> Result<()>;
}

/// All of an image of this shape.
pub(super) fn whole(shape: &[u64]) -> [Range<u64>; 2] {
    [0..shape[1], 0..shape[2]]
}

/// What a pass may use while it runs.
#[derive(Default)]
pub struct Work {
    pub walk: Walk,
    pub blocks: Box<BlockBuffers>,
    pub resizer: Resizer,
    /// An image of which one axis is resized, upright and turned.
    pub half_resized: [Vec<u8>; 2],
}

/// Where a pass writes.
pub enum Target<'a> {
    /// A sample's bytes in a batch. What the output leaves of them is filled with the element `pad`.
    Batch { bytes: &'a mut [u8], pad: &'a [u8], around_cache: bool },
    /// Working memory, which takes the output's size.
    Scratch(&'a mut Vec<u8>),
}

impl<'a> Target<'a> {
    /// Room for `len` bytes, and whether they should be written around the cache.
    #[inline(always)]
    pub(super) fn claim(self, len: usize) -> (&'a mut [u8], bool) {
        match self {
            Self::Batch { bytes, pad, around_cache } => {
                let (output, rest) = bytes.split_at_mut(len);
                repeat(rest, pad);
                (output, around_cache)
            }
            Self::Scratch(bytes) => {
                bytes.resize(len, 0);
                (bytes, false)
            }
        }
    }
}

/// Fills `to` with copies of one element.
pub fn repeat(to: &mut [u8], element: &[u8]) {
    if element.iter().all(|&byte| byte == element[0]) {
        to.fill(element[0]);
    } else {
        to.chunks_exact_mut(element.len()).for_each(|to| to.copy_from_slice(element));
    }
}

/// The bytes in a sample of this shape, whose elements have `element` bytes each.
pub fn bytes_of(shape: &[u64], element: usize) -> Result<usize> {
    let bytes =
        shape.iter().try_fold(element as u64, |bytes, &len| bytes.checked_mul(len).filter(|&bytes| bytes <= 1 << 40));
    bytes
        .map(|bytes| bytes as usize)
        .ok_or_else(|| Error::Invalid(format!("a sample of shape {shape:?} is over 1 TiB")))
}
