//! Packs and unpacks one block. It knows nothing of datasets, and never writes more than the room that it is given.

use crate::{
    format::{BlockEntry, Blocks, Codec, Extent, MAX_ELEMENT},
    simd,
};
use std::cell::RefCell;

/// What shrinks by less than one part in so many is not worth the time to unpack.
const LEAST_GAIN: usize = 32;

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static ZLIB: RefCell<libdeflater::Decompressor> = RefCell::default();
}

/// Fills `to`, or fails if `from` holds any other number of bytes.
fn decompress(codec: Codec, from: &[u8], to: &mut [u8]) -> Option<()> {
    let len = match codec {
        Codec::Zstd => ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(from, to).ok()),
        Codec::Lz4 => lz4_flex::block::decompress_into(from, to).ok(),
        Codec::Gzip => ZLIB.with_borrow_mut(|zlib| zlib.zlib_decompress(from, to).ok()),
    };
    (len? == to.len()).then_some(())
}

/// Fills `logical` from a block of `extent` that has these `filters`. `None` if the `stored` bytes are damaged.
pub fn unpack(extent: &Extent, filters: u32, stored: &[u8], logical: &mut [u8], spare: &mut Vec<u8>) -> Option<()> {
    let (blocks, len) = (&extent.blocks, logical.len());
    if spare.len() < len && filters & BlockEntry::SHUFFLED != 0 {
        spare.resize(len, 0);
    }
    let shuffled = match filters {
        0 => return (stored.len() == len).then(|| logical.copy_from_slice(stored)),
        BlockEntry::COMPRESSED => return decompress(blocks.codec()?, stored, logical),
        BlockEntry::SHUFFLED => stored,
        _ if extent.encoding == Extent::COMPRESSED => return unpack_planes(blocks, stored, logical, &mut spare[..len]),
        _ => decompress(blocks.codec()?, stored, &mut spare[..len]).map(|()| &spare[..len])?,
    };
    interleave(&shuffled.chunks(len / blocks.element as usize).collect::<Vec<_>>(), logical);
    Some(())
}

/// A *plane* is the same byte of every element. Each is compressed apart, so that those of noise cost no time.
fn unpack_planes(blocks: &Blocks, stored: &[u8], logical: &mut [u8], spare: &mut [u8]) -> Option<()> {
    let element = blocks.element as usize;
    let (sizes, mut rest) = stored.split_at_checked(4 * element)?;
    let mut planes = [&[][..]; MAX_ELEMENT];
    let rooms = spare.chunks_mut(logical.len() / element);
    for ((plane, &size), room) in planes.iter_mut().zip(sizes.as_chunks().0).zip(rooms) {
        *plane = rest.split_off(..u32::from_le_bytes(size) as usize)?;
        if plane.len() != room.len() {
            decompress(blocks.codec()?, plane, room)?;
            *plane = room;
        }
    }
    rest.is_empty().then(|| interleave(&planes[..element], logical))
}

/// Undoes the shuffle.
fn interleave(planes: &[&[u8]], to: &mut [u8]) {
    /// With a known size this compiles to vector shuffles.
    #[inline(always)]
    fn known<const N: usize>(planes: &[&[u8]], to: &mut [u8]) {
        let to = to.as_chunks_mut::<N>().0;
        let planes: [&[u8]; N] = std::array::from_fn(|byte| &planes[byte][..to.len()]);
        for at in 0..to.len() {
            to[at] = std::array::from_fn(|byte| planes[byte][at]);
        }
    }
    simd::dispatch(
        #[inline(always)]
        || match planes.len() {
            1 => to.copy_from_slice(planes[0]),
            2 => known::<2>(planes, to),
            4 => known::<4>(planes, to),
            8 => known::<8>(planes, to),
            size => {
                for (byte, plane) in planes.iter().enumerate() {
                    to[byte..].iter_mut().step_by(size).zip(*plane).for_each(|(to, &from)| *to = from);
                }
            }
        },
    );
}

/// Makes the blocks of compressed extents.
#[derive(Default)]
pub struct Packer {
    zstd: Option<zstd::bulk::Compressor<'static>>,
    plane: Vec<u8>,
    packed: Vec<u8>,
}

impl Packer {
    /// Compresses `plane` into `packed`, and returns how many bytes that took.
    fn compress(&mut self, codec: Codec) -> Option<usize> {
        self.packed.resize(2 * self.plane.len() + 1024, 0);
        match codec {
            // Its default level, 3.
            Codec::Zstd => self.zstd.get_or_insert_default().compress_to_buffer(&self.plane, &mut self.packed[..]).ok(),
            Codec::Lz4 => lz4_flex::block::compress_into(&self.plane, &mut self.packed).ok(),
            Codec::Gzip => None,
        }
    }

    /// Appends a block to `stored`, and returns its filters.
    pub fn pack(&mut self, blocks: &Blocks, logical: &[u8], stored: &mut Vec<u8>) -> u32 {
        let pays = |after: usize, before: usize| after + before / LEAST_GAIN < before;
        let (start, element) = (stored.len(), blocks.element as usize);
        stored.resize(start + 4 * element, 0);
        for byte in 0..element {
            self.plane.clear();
            self.plane.extend(logical.chunks_exact(element).map(|each| each[byte]));
            let size = blocks.codec().and_then(|codec| self.compress(codec));
            let size = size.filter(|&size| pays(size, self.plane.len()));
            let plane = size.map_or(&self.plane[..], |size| &self.packed[..size]);
            stored[start + 4 * byte..][..4].copy_from_slice(&(plane.len() as u32).to_le_bytes());
            stored.extend(plane);
        }
        if pays(stored.len() - start, logical.len()) {
            return BlockEntry::SHUFFLED | BlockEntry::COMPRESSED;
        }
        stored.truncate(start);
        stored.extend(logical);
        0
    }
}
