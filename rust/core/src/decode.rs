//! Turns stored bytes into logical ones. The bytes of a flat column pass through without a copy.

use crate::{
    Result,
    fetch::{FetchedColumn, Reader},
};
use std::ops::Range;

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    /// For stored bytes that have to be put together or read.
    pub spill: Vec<u8>,
    decoded: Vec<u8>,
}

/// Some logical bytes, ready to be read.
pub struct Decoded<'a> {
    pub reader: Reader<'a>,
    /// Where the reader has them.
    pub addresses: Range<u64>,
}

impl<'a> Decoded<'a> {
    /// Bytes that are in memory already.
    pub fn of(bytes: &'a [u8], spill: &'a mut Vec<u8>) -> Self {
        Self { reader: Reader::over(bytes, spill), addresses: 0..bytes.len() as u64 }
    }
}

/// Makes a range of a column's logical addresses readable.
#[inline(always)]
pub fn decode<'a>(source: FetchedColumn<'a>, logical: Range<u64>, scratch: &'a mut Scratch) -> Result<Decoded<'a>> {
    if source.column.is_flat() {
        return Ok(Decoded { reader: Reader::new(source, &mut scratch.spill), addresses: logical });
    }
    decode_blocks(source, logical, scratch)
}

fn decode_blocks<'a>(source: FetchedColumn<'a>, logical: Range<u64>, scratch: &'a mut Scratch) -> Result<Decoded<'a>> {
    let (column, Scratch { spill, decoded }) = (source.column, scratch);
    let (mut reader, mut first) = (Reader::new(source, spill), None);
    decoded.clear();
    for (extent, block) in column.blocks(logical.clone()) {
        let start = *first.get_or_insert(block.logical.start);
        decoded.resize((block.logical.end - start) as usize, 0);
        let target = &mut decoded[(block.logical.start - start) as usize..];
        column.decode(extent, reader.get(block.stored)?, target)?;
    }
    let skipped = first.map_or(0, |first| logical.start - first);
    Ok(Decoded::of(&decoded[skipped as usize..][..(logical.end - logical.start) as usize], spill))
}
