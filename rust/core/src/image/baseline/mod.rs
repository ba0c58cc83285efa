//! The usual JPEG: baseline, in one scan, and grey, 4:4:4, 4:2:2 or 4:2:0. It gives exactly libjpeg's pixels.
//!
//! Most of a loader's time goes here, which is why this is not left to a library. Blocks outside the wanted part are
//! only stepped over, and the Huffman loop has no branch that depends on a coefficient.

mod colour;
mod entropy;
mod frame;
mod huffman;
mod idct;
mod unit;

use super::{Decoder, Fault, Form, Part};
use crate::{format::DType, memory::room, simd};
use colour::Plane;
use entropy::{Bits, Scan};
use frame::Frame;
use std::ops::Range;
use unit::Unit;

/// A thread's working memory.
#[derive(Default)]
pub(super) struct Scratch {
    scan: Scan,
    planes: [Vec<u8>; 3],
}

pub(super) struct Baseline<'a> {
    frame: Frame<'a>,
    is_rgb: bool,
}

impl<'a> Baseline<'a> {
    /// `None` for any other file, and for a header with anything unexpected in it.
    pub fn open(file: &'a [u8], form: Form) -> Option<Self> {
        let frame = Frame::parse(file)?;
        let is_grey = frame.channels.len() == 1 && (form.dtype, form.channels) == (DType::UInt8, 1);
        (form.is_rgb() || is_grey).then_some(Self { frame, is_rgb: form.is_rgb() })
    }

    /// The units on each axis that hold a part.
    fn units(&self, part: &Part) -> [Range<usize>; 2] {
        [0, 1].map(|axis| {
            let (sampling, len) = (self.frame.channels[0].blocks[axis], self.frame.size[axis]);
            // Colour at half the resolution is blended with its neighbour's.
            let margin = sampling - 1;
            part[axis].start.saturating_sub(margin) / (8 * sampling)
                ..len.min(part[axis].end + margin).div_ceil(8 * sampling)
        })
    }

    /// Fills a plane for each channel with the blocks of these units.
    fn read_units(&self, [rows, columns]: &[Range<usize>; 2], scan: &Scan, planes: &mut [Plane]) -> Result<(), Fault> {
        let Frame { channels, size, restart_interval, .. } = &self.frame;
        let across = size[1].div_ceil(8 * channels[0].blocks[1]);
        let (mut intervals, mut left, mut bits) = (scan.intervals(), 0, Bits::EMPTY);
        let mut unit = Unit::new(channels);
        for (row, column) in (0..rows.end).flat_map(|row| (0..across).map(move |column| (row, column))) {
            if left == 0 {
                (bits, left) = (intervals.next().ok_or_else(Fault::cut_short)?, *restart_interval);
                unit.restart();
            }
            left -= 1;
            if row >= rows.start && columns.contains(&column) {
                unit.read::<true>(&mut bits)?;
                unit.write(planes, [row - rows.start, column - columns.start]);
            } else {
                unit.read::<false>(&mut bits)?;
            }
            if bits.is_past_the_end() {
                return Err(Fault::cut_short());
            }
        }
        Ok(())
    }

    /// Passes over all units. Damage within the data mostly reads as other units, which then end in the wrong place.
    fn check_units(&self, scan: &Scan) -> Result<(), Fault> {
        let Frame { channels, size, restart_interval, .. } = &self.frame;
        let [rows, columns] = self.units(&size.map(|len| 0..len));
        let (mut intervals, mut unit, count) = (scan.intervals(), Unit::new(channels), rows.len() * columns.len());
        for first in (0..count).step_by(*restart_interval) {
            let start = intervals.next().ok_or_else(Fault::cut_short)?;
            let mut bits = start;
            for _ in 0..(count - first).min(*restart_interval) {
                unit.read::<false>(&mut bits)?;
                if bits.is_past_the_end() {
                    return Err(Fault::cut_short());
                }
            }
            bits.check_used_up(start)?;
        }
        Ok(())
    }
}

impl Decoder for Baseline<'_> {
    fn size(&self) -> [usize; 2] {
        self.frame.size
    }

    fn exif(&self) -> Option<&[u8]> {
        self.frame.exif
    }

    fn read(&mut self, part: &Part, pixels: &mut [u8], scratch: &mut Scratch) -> Result<(), Fault> {
        let (units, Frame { channels, size, data, .. }) = (self.units(part), &self.frame);
        scratch.scan.unpack(data)?;
        let planes = channels.iter().zip(&mut scratch.planes).map(|(channel, buffer)| {
            let [height, width] = [0, 1].map(|axis| 8 * channel.blocks[axis] * units[axis].len());
            let shrink = [0, 1].map(|axis| channels[0].blocks[axis] / channel.blocks[axis]);
            Plane {
                values: room(buffer, height * width),
                stride: width,
                origin: [0, 1].map(|axis| 8 * channel.blocks[axis] * units[axis].start),
                size: [0, 1].map(|axis| size[axis].div_ceil(shrink[axis])),
                shrink,
            }
        });
        let mut planes: Vec<Plane> = planes.collect();
        self.read_units(&units, &scratch.scan, &mut planes)?;
        simd::dispatch(
            #[inline(always)]
            || colour::write_pixels(&planes, part, self.is_rgb, pixels),
        );
        Ok(())
    }

    fn check(&self, Scratch { scan, .. }: &mut Scratch) -> Option<Result<(), Fault>> {
        Some(scan.unpack(self.frame.data).and_then(|()| self.check_units(scan)))
    }
}
