//! PNG, through the crate of that name.

use super::{Decoder, Fault, Form, Part, baseline};
use crate::{Error, format::DType};
use png::{BitDepth, ColorType, Compression, DecodingError, Encoder, Transformations};
use std::{borrow::Cow, io::Cursor, ops::Range};

pub(super) struct Png<'a> {
    reader: png::Reader<Cursor<&'a [u8]>>,
    form: Form,
}

impl<'a> Png<'a> {
    pub fn open(file: &'a [u8], form: Form) -> Result<Self, Fault> {
        let mut decoder = png::Decoder::new(Cursor::new(file));
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        decoder.set_transformations(if form.is_rgb() { Transformations::EXPAND } else { Transformations::IDENTITY });
        let reader = decoder.read_info().map_err(|cause| Fault::Header(cause.to_string()))?;
        let (colours, depth) = reader.output_color_type();
        let same_bits = (depth == BitDepth::Sixteen) == (form.dtype == DType::UInt16);
        if !same_bits || !(form.is_rgb() || colours.samples() == form.channels) {
            return Err(Fault::Header("it has other channels or bits than its field".into()));
        }
        // The first frame of an animation may claim to be smaller than the image.
        if reader.info().frame_control.is_some_and(|frame| (frame.width, frame.height) != reader.info().size()) {
            return Err(Fault::Header("its first frame has another size than the image".into()));
        }
        Ok(Self { reader, form })
    }

    fn read_rows(&mut self, rows: Range<usize>, pixels: &mut [u8]) -> Result<(), DecodingError> {
        let (form, layout, height) = (self.form, self.reader.output_color_type(), self.size()[0]);
        let mut lines = pixels.chunks_exact_mut(pixels.len() / rows.len());
        if self.reader.info().interlaced {
            let mut whole = vec![0; self.reader.output_buffer_size().ok_or(DecodingError::LimitsExceeded)?];
            let stride = self.reader.next_frame(&mut whole)?.line_size;
            whole.chunks(stride).skip(rows.start).zip(lines).for_each(|(from, to)| unpack(from, layout, form, to));
            return Ok(());
        }
        for number in 0..rows.end {
            let row = self.reader.next_row()?.ok_or(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))?;
            if number >= rows.start {
                unpack(row.data(), layout, form, lines.next().expect("a line for each row"));
            }
        }
        if rows.end == height {
            self.reader.next_row()?; // reaches the last checksum
        }
        Ok(())
    }
}

impl Decoder for Png<'_> {
    fn size(&self) -> [usize; 2] {
        [self.reader.info().height as usize, self.reader.info().width as usize]
    }

    fn exif(&self) -> Option<&[u8]> {
        self.reader.info().exif_metadata.as_deref()
    }

    fn read(&mut self, [rows, _]: &Part, pixels: &mut [u8], _: &mut baseline::Scratch) -> Result<(), Fault> {
        self.read_rows(rows.clone(), pixels).map_err(|cause| match cause {
            DecodingError::IoError(_) => Fault::cut_short(),
            cause => Fault::Data(cause.to_string().trim_end_matches('.').into()),
        })
    }
}

/// Turns one row from the file's layout into the form's.
fn unpack(from: &[u8], (colours, depth): (ColorType, BitDepth), form: Form, to: &mut [u8]) {
    if form.is_rgb() && colours != ColorType::Rgb {
        for (from, to) in from.chunks_exact(colours.samples()).zip(to.as_chunks_mut().0) {
            *to = from.first_chunk().copied().unwrap_or([from[0]; 3]);
        }
        return;
    }
    match depth as usize {
        8 => to.copy_from_slice(from),
        16 => swap_bytes(from, to),
        bits => {
            for (at, to) in to.iter_mut().enumerate() {
                *to = from[at * bits / 8] << (at * bits % 8) >> (8 - bits);
            }
        }
    }
    if form.dtype == DType::Bool {
        to.iter_mut().for_each(|value| *value = u8::from(*value != 0));
    }
}

/// PNG is big-endian.
fn swap_bytes(from: &[u8], to: &mut [u8]) {
    for (&[first, second], to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = [second, first];
    }
}

/// A file that decodes to exactly these `pixels`.
pub fn encode_png(pixels: &[u8], form: Form) -> crate::Result<Vec<u8>> {
    let (mut file, mut pixels) = (Vec::new(), Cow::Borrowed(pixels));
    let mut encoder = Encoder::new(&mut file, form.width as u32, form.height as u32);
    encoder.set_color(match form.channels {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    // More effort barely shrinks a photo, but shrinks a mask several times.
    encoder.set_compression(if form.channels < 3 { Compression::Balanced } else { Compression::Fast });
    if form.dtype == DType::UInt16 {
        encoder.set_depth(BitDepth::Sixteen);
        let mut swapped = vec![0; pixels.len()];
        swap_bytes(&pixels, &mut swapped);
        pixels = swapped.into();
    }
    let written = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(&pixels)?;
        writer.finish()
    });
    written.map_err(|cause| Error::Invalid(format!("cannot make a PNG: {cause}")))?;
    Ok(file)
}
