//! Every JPEG that is not [`baseline`]'s, through zune-jpeg.

use super::{Decoder, Fault, Form, Part, baseline};
use crate::format::DType;
use zune_jpeg::{
    JpegDecoder, ScanlineReadStatus, ScanlineStatus,
    errors::DecodeErrors,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

/// A block of 64 pixels takes at least one bit.
const MOST_PIXELS_PER_BYTE: usize = 8 * 64;

pub(super) struct Jpeg<'a> {
    decoder: JpegDecoder<ZCursor<&'a [u8]>>,
}

fn words(cause: DecodeErrors) -> String {
    cause.to_string().replace('"', "")
}

impl<'a> Jpeg<'a> {
    pub fn open(file: &'a [u8], form: Form) -> Result<Self, Fault> {
        let colours = if form.is_rgb() { ColorSpace::RGB } else { ColorSpace::Luma };
        let any_size = DecoderOptions::default().set_max_height(u16::MAX.into()).set_max_width(u16::MAX.into());
        let options = any_size.jpeg_set_out_colorspace(colours);
        // Stray bytes between the headers do no harm. Among the pixels, all but strict mode paints damage grey.
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(false));
        decoder.decode_headers().map_err(|cause| Fault::Header(words(cause)))?;
        decoder.set_options(options.set_strict_mode(true));
        let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
        let fits = form.is_rgb() || (is_grey && (form.dtype, form.channels) == (DType::UInt8, 1));
        let bytes = decoder.dimensions().map(|(width, height)| width * height * form.channels);
        if !fits || decoder.output_buffer_size() != bytes {
            return Err(Fault::Header("it has other channels or bits than its field".into()));
        }
        if bytes > Some(file.len() * MOST_PIXELS_PER_BYTE * form.channels) {
            return Err(Fault::Header("its header claims more pixels than it can hold".into()));
        }
        Ok(Self { decoder })
    }
}

impl Decoder for Jpeg<'_> {
    fn size(&self) -> [usize; 2] {
        self.decoder.dimensions().map_or([0, 0], |(width, height)| [height, width])
    }

    fn exif(&self) -> Option<&[u8]> {
        self.decoder.exif().map(Vec::as_slice)
    }

    fn read(&mut self, [rows, _]: &Part, pixels: &mut [u8], _: &mut baseline::Scratch) -> Result<(), Fault> {
        let (mut lines, stride) = (self.decoder.scanline_output(), pixels.len() / rows.len());
        lines.start().map_err(|cause| Fault::Header(words(cause)))?;
        while lines.output_scanline() < rows.end {
            let status = match lines.output_scanline().checked_sub(rows.start) {
                None => lines.skip_scanlines(rows.start - lines.output_scanline()),
                Some(done) => lines.read_scanlines(&mut pixels[done * stride..], stride),
            };
            match status {
                Ok(ScanlineReadStatus::RowsProcessed { rows: 1.. }) => {}
                Ok(_) => return Err(Fault::cut_short()),
                Err(cause) => return Err(Fault::Data(words(cause))),
            }
        }
        // Zeros in place of a file's end decode as pixels. Only the missing end marker gives them away.
        if lines.output_height() == Some(rows.end) && !matches!(lines.finish(), Ok(ScanlineStatus::Complete)) {
            return Err(Fault::cut_short());
        }
        Ok(())
    }
}
