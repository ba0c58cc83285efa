//! How an extent's *logical* bytes, which are its rows end to end, relate to the bytes that are *stored*.
//!
//! The rows of an extent of images are files, so up to here it is flat. `decode` makes pixels of a row.

use crate::format::Extent;
use std::ops::Range;

/// Some logical bytes, and the stored bytes that they are decoded from.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Where the block lies among the logical bytes.
    pub logical: Range<u64>,
    /// Where it lies among the stored bytes.
    pub stored: Range<u64>,
}

/// The encoding of one extent. Its blocks follow one another in both kinds of bytes, and each decodes by itself.
pub trait Encoding: Send + Sync {
    /// The number of logical bytes in the extent.
    fn logical_bytes(&self) -> u64;

    /// The block that holds a logical offset. All offsets count from the start of the extent.
    fn block_at(&self, offset: u64) -> Block;

    /// Fills `logical` from the `stored` bytes of one block. These may be damaged: then it returns false.
    fn decode(&self, stored: &[u8], logical: &mut [u8]) -> bool;
}

/// The extent was written by a later release.
pub(super) struct UnknownEncoding;

/// Every encoding that this release reads. A flat extent needs none: its logical bytes are its stored ones.
pub(super) fn encoding_of(extent: &Extent) -> Result<Option<Box<dyn Encoding>>, UnknownEncoding> {
    match extent.encoding {
        Extent::FLAT | Extent::IMAGE => Ok(None),
        #[cfg(test)]
        crate::tests::Doubled::NUMBER => Ok(Some(Box::new(crate::tests::Doubled(extent.stored_bytes)))),
        _ => Err(UnknownEncoding),
    }
}
