//! Turns stored bytes into logical ones. The bytes of a flat column pass through without a copy.

use crate::{
    Error, Result,
    fetch::{FetchedColumn, Reader},
    image::{self, Form, Image},
    store::{Block, Column},
};
use std::{io::ErrorKind, ops::Range};

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    /// For stored bytes that have to be put together or read.
    pub spill: Vec<u8>,
    unpacked: Unpacked,
    image: image::Scratch,
}

impl Scratch {
    /// Must come before each job, since another column may by then lie where the last one did.
    pub fn forget(&mut self) {
        self.unpacked.held = 0..0;
    }
}

/// The blocks that were unpacked last. They serve again, since in storage order the next sample lies in the same.
#[derive(Default)]
struct Unpacked {
    /// Those from the logical address `held.start` on. It never shrinks.
    bytes: Vec<u8>,
    /// Up to where they have no gap.
    held: Range<u64>,
    /// Tells their column from others.
    column: usize,
    spare: Vec<u8>,
}

impl Unpacked {
    fn holds(&self, column: &Column, logical: &Range<u64>) -> bool {
        self.column == column.identity() && self.held.start <= logical.start && logical.end <= self.held.end
    }

    fn restart(&mut self, column: &Column, address: u64) {
        (self.column, self.held) = (column.identity(), address..address);
    }

    /// Unpacks a block that lies after all those since the last restart.
    fn add(&mut self, column: &Column, block: &Block, reader: &mut Reader) -> Result<()> {
        let start = (block.logical.start - self.held.start) as usize;
        if let Some(more) = (start + block.len).checked_sub(self.bytes.len()) {
            let refused = |_| Error::io("unpack a sample of", &column.store.folder, ErrorKind::OutOfMemory.into());
            self.bytes.try_reserve_exact(more).map_err(refused)?;
            self.bytes.resize(start + block.len, 0);
        }
        let room = &mut self.bytes[start..][..block.len];
        column.unpack(block, reader.get(block.stored.clone())?, room, &mut self.spare)?;
        if self.held.end == block.logical.start {
            self.held.end = block.logical.end;
        }
        Ok(())
    }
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

    /// Some addresses of a flat column.
    #[inline(always)]
    pub fn flat(source: FetchedColumn<'a>, addresses: Range<u64>, scratch: &'a mut Scratch) -> Self {
        Self { reader: Reader::new(source, &mut scratch.spill), addresses }
    }
}

/// Makes the ascending ranges `wanted` readable, which lie among the logical `addresses` of a sample.
pub fn decode_blocks<'a>(
    source: FetchedColumn<'a>,
    addresses: Range<u64>,
    wanted: &[Range<u64>],
    Scratch { spill, unpacked, .. }: &'a mut Scratch,
) -> Result<Decoded<'a>> {
    let column = &source.column;
    if !wanted.iter().all(|range| unpacked.holds(column, range)) {
        let (mut reader, mut done) = (Reader::new(source, spill), None);
        for range in wanted {
            column.each_block(range.start.max(done.unwrap_or(0))..range.end, |block| {
                if done.replace(block.logical.end).is_none() {
                    unpacked.restart(column, block.logical.start);
                }
                unpacked.add(column, &block, &mut reader)
            })?;
        }
    }
    Ok(Decoded { reader: Reader::over(&unpacked.bytes, unpacked.held.start, spill), addresses })
}

/// Calls `visit` with some logical bytes, in pieces that stay in the processor's cache.
#[inline]
pub fn each_piece(
    source: FetchedColumn,
    logical: Range<u64>,
    Scratch { spill, unpacked, .. }: &mut Scratch,
    mut visit: impl FnMut(&[u8]),
) -> Result<()> {
    let (column, mut reader) = (&source.column, Reader::new(source, spill));
    if column.is_flat() {
        return reader.each(logical, visit);
    }
    column.each_block(logical.clone(), |block| {
        if block.is_plain() {
            return reader.each(block.stored, &mut visit);
        }
        if !unpacked.holds(column, &block.logical) {
            unpacked.restart(column, block.logical.start);
            unpacked.add(column, &block, &mut reader)?;
        }
        let within = |address: u64| (address - unpacked.held.start) as usize;
        let (start, end) = (logical.start.max(block.logical.start), logical.end.min(block.logical.end));
        visit(&unpacked.bytes[within(start)..within(end)]);
        Ok(())
    })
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
    let pixels = Image::open(reader.get(column.first_block(&logical)?.stored)?, form)
        .and_then(|image| image.read(&part, &mut scratch.image))
        .map_err(|fault| column.undecodable(row, fault))?;
    let reader = Reader::over(pixels, part[0].start as u64 * row_bytes, &mut scratch.spill);
    Ok(Decoded { reader, addresses: 0..form.height as u64 * row_bytes })
}
