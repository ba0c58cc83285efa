//! A *unit* is the blocks of all channels that cover one place. A scan holds one after another.

use super::{
    colour::Plane,
    entropy::{Bits, Block, Invalid},
    frame::Channel,
    huffman::{FirstCodes, OtherCodes},
    idct,
};
use crate::simd;

/// The unit that was read last. Reading and writing are separate kernels, so that each has the registers to itself.
pub(super) struct Unit<'a> {
    channels: &'a [Channel],
    slots: Vec<Slot<'a>>,
    /// The first coefficient of each channel's last block.
    levels: [i16; 3],
}

struct Slot<'a> {
    block: Block,
    codes: (&'a FirstCodes, &'a OtherCodes),
    channel: usize,
    /// Its row and column among the unit's blocks of that channel.
    place: [usize; 2],
}

impl<'a> Unit<'a> {
    pub fn new(channels: &'a [Channel]) -> Self {
        let slots = channels.iter().enumerate().flat_map(|(channel, Channel { blocks, first, others, .. })| {
            let slot =
                move |at| Slot { block: Block::zero(), codes: (first, others), channel, place: [at / 2, at % 2] };
            (0..blocks[0] * blocks[1]).map(slot)
        });
        Self { channels, slots: slots.collect(), levels: [0; 3] }
    }

    pub fn restart(&mut self) {
        self.levels = [0; 3];
    }

    /// Reads the next unit, or unless `KEEP` only passes over it. One that is kept must be written.
    pub fn read<const KEEP: bool>(&mut self, bits: &mut Bits) -> Result<(), Invalid> {
        simd::dispatch(
            #[inline(always)]
            || {
                let mut in_registers = *bits;
                for Slot { block, codes, channel, .. } in &mut self.slots {
                    in_registers.read_block::<KEEP>(*codes, &mut self.levels[*channel], block)?;
                }
                *bits = in_registers;
                Ok(())
            },
        )
    }

    /// Writes its values into the planes, as their unit at `row` and `column`.
    pub fn write(&mut self, planes: &mut [Plane], [row, column]: [usize; 2]) {
        simd::blocks::dispatch(
            #[inline(always)]
            |wide| {
                for Slot { block, channel, place, .. } in &mut self.slots {
                    let (Channel { blocks, steps, .. }, plane) = (&self.channels[*channel], &mut planes[*channel]);
                    let start = 8 * ((row * blocks[0] + place[0]) * plane.stride + column * blocks[1] + place[1]);
                    idct::invert(block.coefficients(), steps, &mut plane.values[start..], plane.stride, wide);
                    *block = Block::zero();
                }
            },
        );
    }
}
