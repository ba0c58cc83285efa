//! Turns stored bytes into logical ones. The bytes of a flat column pass through without a copy.

use crate::{
    Result,
    fetch::{FetchedColumn, Reader},
    image::{self, Form, Image},
};
use std::ops::Range;

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    /// For stored bytes that have to be put together or read.
    pub spill: Vec<u8>,
    decoded: Vec<u8>,
    image: image::Scratch,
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
        Self { reader: Reader::over(bytes, 0, spill), addresses: 0..bytes.len() as u64 }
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

/// Makes the `wanted` rows and columns readable of the image that is a column's `row`. Its file has the addresses `logical`.
pub fn decode_image<'a>(
    source: FetchedColumn<'a>,
    (row, logical): (u64, Range<u64>),
    form: Form,
    wanted: [Range<u64>; 2],
    scratch: &'a mut Scratch,
) -> Result<Decoded<'a>> {
    let (column, row_bytes) = (source.column, form.row_bytes() as u64);
    let part = wanted.map(|indices| indices.start as usize..indices.end as usize);
    let mut reader = Reader::new(source, &mut scratch.spill);
    let pixels = Image::open(reader.get(column.stored(logical))?, form)
        .and_then(|image| image.read(&part, &mut scratch.image))
        .map_err(|fault| column.undecodable(row, fault))?;
    let reader = Reader::over(pixels, part[0].start as u64 * row_bytes, &mut scratch.spill);
    Ok(Decoded { reader, addresses: 0..form.height as u64 * row_bytes })
}

fn decode_blocks<'a>(source: FetchedColumn<'a>, logical: Range<u64>, scratch: &'a mut Scratch) -> Result<Decoded<'a>> {
    let (column, Scratch { spill, decoded, .. }) = (source.column, scratch);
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
