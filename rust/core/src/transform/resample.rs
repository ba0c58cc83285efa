//! The pass that resizes images. Filtering is fast_image_resize's, whose antialiasing is Pillow's.

use super::{
    pass::{Pass, Target, Work, bytes_of, whole},
    region::{Region, Span},
};
use crate::{
    Error, Result, decode::Decoded, error::require, format::DType, memory::room, simd::blocks::transpose,
    view::SampleContext,
};
use fast_image_resize::{
    FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer,
    images::{CroppedImage, Image, ImageRef},
};
use serde::Deserialize;
use std::{borrow::Cow, ops::Range};

/// How values between the input's pixels are found.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    /// The nearest pixel's, of any type.
    Nearest,
    /// By a triangle filter. Like the next, it takes up to 4 channels of uint8, uint16 or float32.
    Bilinear,
    /// By a cubic filter.
    Bicubic,
}

/// A resizing of two neighbouring axes. The axes before them count images, and those after them channels.
#[derive(Clone, Debug)]
pub struct Resampling {
    /// The axis of the height. That of the width is the next.
    pub axis: usize,
    /// What is resized, and to what size.
    pub region: Region,
    /// How.
    pub interpolation: Interpolation,
}

pub(super) struct ResamplePass {
    pub spec: Resampling,
    pub dtype: DType,
}

/// Filtering is about so many times the work of copying its input and its output.
const COST: u64 = 4;
/// The library filters uint8 three times as fast down the columns as along the rows. So an image is turned to filter its
/// width, up to this size, beyond which it no longer fits in the processor's cache.
const TURNED_BYTES: u64 = 1 << 20;

type Filtered = std::result::Result<(), Box<dyn std::error::Error>>;

impl ResamplePass {
    fn spans(&self, shape: &[u64], context: SampleContext) -> Result<[Span; 2]> {
        let size = [shape[self.spec.axis], shape[self.spec.axis + 1]];
        require!(!size.contains(&0), "it is empty, so it cannot be resized. Leave it out with subset");
        let spans = self.spec.region.spans(size, context.draw);
        let longest = size[0].max(size[1]).max(spans[0].output).max(spans[1].output);
        require!(longest <= u32::MAX.into(), "a side of {longest} is too long to be resized");
        Ok(spans)
    }

    fn pixel_type(&self, channels: u64) -> Result<PixelType> {
        use PixelType::*;
        let types: &[_] = match self.dtype {
            DType::UInt8 => &[U8, U8x2, U8x3, U8x4],
            DType::UInt16 => &[U16, U16x2, U16x3, U16x4],
            DType::Float32 => &[F32, F32x2, F32x3, F32x4],
            _ => &[],
        };
        let found = types.get((channels as usize).wrapping_sub(1)).copied();
        found.ok_or_else(|| Error::Invalid(format!("cannot filter {channels} channels of {}", self.dtype.name())))
    }

    /// `from` has the rows that `rows` reads, of `width` pixels each.
    fn filter(
        &self,
        from: &[u8],
        (width, pixel): (u64, PixelType),
        [rows, columns]: [&Span; 2],
        to: &mut [u8],
        resizer: &mut Resizer,
    ) -> Filtered {
        // A linked array may start at any byte of its file.
        let is_aligned = from.as_ptr().addr().is_multiple_of(self.dtype.size());
        let from = if is_aligned { Cow::Borrowed(from) } else { Cow::Owned(from.to_vec()) };
        let len = |span: &Span| (span.read.end - span.read.start) as u32;
        let band = ImageRef::new(width as u32, len(rows), &from, pixel)?;
        let source = CroppedImage::new(&band, columns.read.start as u32, 0, len(columns), len(rows))?;
        let mut target = Image::from_slice_u8(columns.output as u32, rows.output as u32, to, pixel)?;
        let is_cubic = self.spec.interpolation == Interpolation::Bicubic;
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(if is_cubic { FilterType::CatmullRom } else { FilterType::Bilinear }))
            .crop(columns.start, rows.start, columns.len, rows.len)
            .use_alpha(false);
        Ok(resizer.resize(&source, &mut target, &options)?)
    }

    /// The same as [`Self::filter`] for uint8. Its values are rounded after each axis, so the width must come first, as
    /// in Pillow; the library would begin with the height.
    fn filter_bytes(
        &self,
        from: &[u8],
        (width, pixel): (u64, PixelType),
        [rows, columns]: [&Span; 2],
        to: &mut [u8],
        Work { resizer, half_resized: [narrowed, turned], .. }: &mut Work,
    ) -> Filtered {
        let all_rows = Span::unchanged(0..rows.read.end - rows.read.start);
        let (height, bytes) = (all_rows.output as usize, |pixels: u64| pixels as usize * pixel.size());
        let (read, narrow) = (bytes(columns.read.end - columns.read.start), bytes(columns.output));
        let narrowed = if height * read <= TURNED_BYTES as usize {
            let (whole, turned) = (room(narrowed, height * read.max(narrow)), room(turned, height * narrow));
            transpose(&from[bytes(columns.read.start)..], bytes(width), [height, read], whole);
            self.filter(&whole[..height * read], (all_rows.output, pixel), [columns, &all_rows], turned, resizer)?;
            transpose(turned, height, [narrow, height], whole);
            &whole[..height * narrow]
        } else {
            let narrowed = room(narrowed, height * narrow);
            self.filter(from, (width, pixel), [&all_rows, columns], narrowed, resizer)?;
            narrowed
        };
        self.filter(narrowed, (columns.output, pixel), [rows, &Span::unchanged(0..columns.output)], to, resizer)
    }
}

impl Pass for ResamplePass {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn measure(&self, shape: &mut Vec<u64>) -> u64 {
        let bytes =
            |shape: &[u64]| shape.iter().fold(self.dtype.size() as u64, |bytes, &len| bytes.saturating_mul(len));
        let (input, size) = (bytes(shape), &mut shape[self.spec.axis..][..2]);
        size.copy_from_slice(&self.spec.region.output([size[0], size[1]]));
        input.saturating_add(bytes(shape)).saturating_mul(COST)
    }

    fn work_bytes(&self, shape: &[u64]) -> u64 {
        let (size, channels) = shape[self.spec.axis..].split_at(2);
        let bytes = |width: u64| {
            [size[0], width]
                .iter()
                .chain(channels)
                .fold(self.dtype.size() as u64, |bytes, &len| bytes.saturating_mul(len))
        };
        let narrowed = bytes(self.spec.region.output([size[0], size[1]])[1]);
        match (self.spec.interpolation, self.dtype) {
            (Interpolation::Nearest, _) => 0,
            (_, DType::UInt8) => narrowed.saturating_add(bytes(size[1]).min(TURNED_BYTES).max(narrowed)),
            _ => narrowed,
        }
    }

    fn part_read(&self, context: SampleContext, work: &mut Work) -> Result<[Range<u64>; 2]> {
        let spans = self.spans(&work.walk.shape, context)?;
        Ok(if self.spec.axis == 1 { spans.map(|span| span.read) } else { whole(&work.walk.shape) })
    }

    fn run(&self, input: Decoded, context: SampleContext, target: Target, work: &mut Work) -> Result<()> {
        let (Decoded { mut reader, addresses }, shape, axis) = (input, &mut work.walk.shape, self.spec.axis);
        let spans = self.spans(shape, context)?;
        let (height, width, channels) = (shape[axis], shape[axis + 1], shape[axis + 2..].iter().product::<u64>());
        let pixel = channels * self.dtype.size() as u64;
        self.measure(shape);
        let (output, _) = target.claim(bytes_of(shape, self.dtype.size())?);
        let images = output.chunks_exact_mut((spans[0].output * spans[1].output * pixel).max(1) as usize);
        for (image, to) in (0..).zip(images) {
            let address = |row: u64| addresses.start + (image * height + row) * width * pixel;
            let from = reader.get(address(spans[0].read.start)..address(spans[0].read.end))?;
            if self.spec.interpolation == Interpolation::Nearest {
                nearest(from, width as usize, pixel as usize, &spans, to);
                continue;
            }
            let (line, spans) = ((width, self.pixel_type(channels)?), spans.each_ref());
            let filtered = match self.dtype {
                DType::UInt8 => self.filter_bytes(from, line, spans, to, work),
                _ => self.filter(from, line, spans, to, &mut work.resizer),
            };
            filtered.map_err(|cause| Error::Bug(format!("cannot resize: {cause}")))?;
        }
        Ok(())
    }
}

/// `from` has the rows that `rows` reads, of `width` pixels of `pixel` bytes.
fn nearest(from: &[u8], width: usize, pixel: usize, [rows, columns]: &[Span; 2], to: &mut [u8]) {
    fn places(span: &Span) -> impl Iterator<Item = usize> {
        let (step, last) = (span.len / span.output as f64, span.read.end - span.read.start - 1);
        (0..span.output).map(move |at| last.min((span.start + (at as f64 + 0.5) * step) as u64) as usize)
    }
    let offsets: Vec<usize> = places(columns).map(|column| (columns.read.start as usize + column) * pixel).collect();
    for (row, to) in places(rows).zip(to.chunks_exact_mut(offsets.len() * pixel)) {
        let line = &from[row * width * pixel..];
        if pixel == 1 {
            to.iter_mut().zip(&offsets).for_each(|(to, &at)| *to = line[at]);
        } else {
            to.chunks_exact_mut(pixel).zip(&offsets).for_each(|(to, &at)| to.copy_from_slice(&line[at..][..pixel]));
        }
    }
}
