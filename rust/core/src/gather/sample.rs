//! The general case: one sample is checked, decoded, transformed and padded.

use super::{Scratch, batch::OutputSlice, layout::FieldLayout, task::Task, verify::check};
use crate::{
    Result,
    decode::{Decoded, decode_blocks, decode_image},
    image::Form,
    transform::{Target, repeat},
    view::SampleContext,
};

impl Task<'_> {
    /// Takes the sample's bytes off the front of `output`.
    pub fn one(&self, sample: usize, output: &mut OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let (location, draw, (selection, source)) =
            (self.locations[sample], self.samples.draw(sample), self.source(sample));
        let walk = &mut scratch.transform.work.walk;
        if self.verify || selection.has_images {
            selection.stored_ranges(location, draw, walk, |range| scratch.ranges.add(range))?;
            check(source, scratch.ranges.drain(), &mut scratch.decode.spill)?;
        }
        let transform = &self.transforms[location.leaf as usize];
        let (varying, pad) = (&transform.presentation.varying, &transform.presentation.pad);
        let rows = selection.rows(location, &mut walk.shape)?;
        let size = match *output.layout {
            FieldLayout::Fixed(bytes) | FieldLayout::Padded { bytes, .. } => bytes,
            FieldLayout::Strings(_) => (rows.end - rows.start) as usize,
        };
        let bytes = output.values.split_off_mut(..size).expect("the layout was measured on these samples");

        // A sample that is short on its first long axis alone goes straight in, with the padding after it.
        let (padded, mut short_inside) = (&mut scratch.shape, false);
        if !varying.is_empty() {
            padded.clone_from(&walk.shape);
            transform.measure(padded);
            if let (FieldLayout::Padded { longest, .. }, false) = (output.layout, output.mask.is_empty()) {
                let mask = output.mask.split_off_mut(..longest.iter().product::<u64>() as usize);
                fill_mask(mask.expect("a mask per sample"), padded, varying, longest);
            }
            for (number, &axis) in varying.iter().enumerate() {
                output
                    .lengths
                    .split_off_mut(..8)
                    .expect("a length per axis")
                    .copy_from_slice(&padded[axis].to_le_bytes());
                if let FieldLayout::Padded { longest, .. } = output.layout {
                    short_inside |= padded[axis] < longest[number] && padded[..axis].iter().any(|&len| len > 1);
                    padded[axis] = longest[number];
                }
            }
        }

        let context = SampleContext { centre: location.centre, draw };
        let row = location.row.wrapping_add_signed(selection.first_row);
        let input = if selection.has_images && source.column.is_image(row) {
            let form = Form::new(source.column.field, walk.shape[1], walk.shape[2]);
            let wanted = transform.part_read(context, &mut scratch.transform)?;
            decode_image(source, (row, rows), form, wanted, &mut scratch.decode)?
        } else if selection.is_flat {
            Decoded::flat(source, rows, &mut scratch.decode)
        } else {
            selection.logical_ranges(location, draw, &mut scratch.walk, |range| scratch.ranges.add(range))?;
            decode_blocks(source, rows, scratch.ranges.drain().as_slice(), &mut scratch.decode)?
        };
        if !short_inside {
            let target = Target::Batch { bytes, pad, around_cache: output.around_cache };
            return transform.apply(input, context, target, &mut scratch.transform);
        }
        transform.apply(input, context, Target::Scratch(&mut scratch.unpadded), &mut scratch.transform)?;
        copy_padded(&scratch.unpadded, &scratch.transform.work.walk.shape, bytes, padded, pad);
        Ok(())
    }
}

/// `mask` has the shape `longest`. It is set within the lengths that `shape` has on these `axes`, and cleared elsewhere.
fn fill_mask(mask: &mut [u8], shape: &[u64], axes: &[usize], longest: &[u64]) {
    let inner = mask.len() / longest[0] as usize;
    let (filled, padding) = mask.split_at_mut(shape[axes[0]] as usize * inner);
    match axes {
        [_] => filled.fill(1),
        _ => filled.chunks_mut(inner).for_each(|mask| fill_mask(mask, shape, &axes[1..], &longest[1..])),
    }
    padding.fill(0);
}

/// Writes an array of `shape` into the corner of one of `padded`, and `pad`, one element, everywhere else.
fn copy_padded(from: &[u8], shape: &[u64], to: &mut [u8], padded: &[u64], pad: &[u8]) {
    let done = if from.is_empty() {
        0
    } else if shape[1..] == padded[1..] {
        to[..from.len()].copy_from_slice(from);
        from.len()
    } else {
        let (from_size, to_size) = (from.len() / shape[0] as usize, to.len() / padded[0] as usize);
        for (from, to) in from.chunks(from_size).zip(to.chunks_mut(to_size)) {
            copy_padded(from, &shape[1..], to, &padded[1..], pad);
        }
        to_size * shape[0] as usize
    };
    repeat(&mut to[done..], pad);
}
