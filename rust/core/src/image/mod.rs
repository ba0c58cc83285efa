//! JPEG and PNG files, as the rows of an extent hold them. `docs/format.md` says which pixels a file stands for.
//!
//! Both formats can only be read from the top. A caller asks for a [`Part`], and decoding stops after its last row.

mod baseline;
mod jpeg;
mod orientation;
mod png;

pub use self::png::encode_png;

use crate::{
    error::catch_panic,
    format::{DType, Field, is_possible_image},
    memory::room,
};
use orientation::Orientation;
use std::ops::Range;

/// Why a file gives no pixels.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// Its header cannot be read, or states something else than was asked for. Another decoder may read it.
    #[error("{0}")]
    Header(String),
    /// Its pixels are cut short or damaged.
    #[error("{0}")]
    Data(String),
}

impl Fault {
    #[cold]
    fn cut_short() -> Self {
        Self::Data("it is cut short".into())
    }
}

/// Some rows, and some columns. It is given as those rows at their whole width, with anything in the other columns.
pub type Part = [Range<usize>; 2];

/// The array that a file is decoded to, upright.
#[derive(Clone, Copy)]
pub struct Form {
    /// The type of a value.
    pub dtype: DType,
    /// The number of rows.
    pub height: usize,
    /// The number of pixels in a row.
    pub width: usize,
    /// The number of values in a pixel.
    pub channels: usize,
}

impl Form {
    /// Of one sample of a field that [holds images](Field::can_hold_images).
    pub fn new(field: &Field, height: u64, width: u64) -> Self {
        let channels = field.unit_bytes() as usize / field.dtype.size();
        Self { dtype: field.dtype, height: height as usize, width: width as usize, channels }
    }

    fn pixel_bytes(&self) -> usize {
        self.channels * self.dtype.size()
    }

    /// The bytes in one row.
    pub fn row_bytes(&self) -> usize {
        self.width * self.pixel_bytes()
    }

    /// All of it.
    pub fn whole(&self) -> Part {
        [0..self.height, 0..self.width]
    }

    /// Whether it takes the colours that a file shows, and not the values that it stores.
    fn is_rgb(&self) -> bool {
        (self.dtype, self.channels) == (DType::UInt8, 3)
    }
}

/// A file whose header has been read.
trait Decoder {
    /// The height and width as stored.
    fn size(&self) -> [usize; 2];

    fn exif(&self) -> Option<&[u8]>;

    /// Fills `pixels` with a part of the image as it is stored.
    fn read(&mut self, part: &Part, pixels: &mut [u8], scratch: &mut baseline::Scratch) -> Result<(), Fault>;

    /// Whether it is sound, if there is a better way to tell than reading it.
    fn check(&self, _: &mut baseline::Scratch) -> Option<Result<(), Fault>> {
        None
    }
}

/// An opened file.
pub struct Image<'a> {
    decoder: Box<dyn Decoder + 'a>,
    form: Form,
    orientation: Orientation,
}

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    baseline: baseline::Scratch,
    stored: Vec<u8>,
    upright: Vec<u8>,
}

/// The most memory that decoding takes, in sizes of the decoded image: two for the coefficients of a progressive JPEG,
/// one for the planes of a baseline one, and one each for the pixels as stored and upright.
pub(crate) const SCRATCH_IMAGES: u64 = 5;
/// Beside that, in sizes of the file: one to put it together if it lies in pieces, and one to unpack it.
pub(crate) const SCRATCH_FILES: u64 = 2;

impl<'a> Image<'a> {
    /// Reads the header, and checks it against `form` before anything of that size is allocated.
    pub fn open(file: &'a [u8], form: Form) -> Result<Self, Fault> {
        let decoder: Box<dyn Decoder> = match file {
            [0xff, 0xd8, ..] => match baseline::Baseline::open(file, form) {
                Some(usual) => Box::new(usual),
                None => Box::new(guarded(|| jpeg::Jpeg::open(file, form))?),
            },
            [0x89, b'P', b'N', b'G', ..] => Box::new(guarded(|| png::Png::open(file, form))?),
            _ => return Err(Fault::Header("it is neither a JPEG nor a PNG".into())),
        };
        let orientation = Orientation::from_exif(decoder.exif().unwrap_or_default());
        let [height, width] = orientation.turn(decoder.size());
        let expected = (form.height, form.width);
        if (height, width) != expected {
            return Err(Fault::Header(format!("its header claims the size {:?}, not {expected:?}", (height, width))));
        }
        if !is_possible_image(height as u64, width as u64, file.len() as u64) {
            return Err(Fault::Header(format!("its header claims the impossible size {expected:?}")));
        }
        Ok(Self { decoder, form, orientation })
    }

    /// Its EXIF orientation, from 1 to 8.
    pub fn orientation(&self) -> u16 {
        self.orientation.0
    }

    /// Finds any fault that [`read`](Self::read) would, and in a usual JPEG also damage that it would decode to
    /// something. Returns all pixels, unless it is a usual JPEG.
    pub fn check(self, scratch: &mut Scratch) -> Result<Option<&[u8]>, Fault> {
        let whole = self.form.whole();
        match guarded(|| Ok(self.decoder.check(&mut scratch.baseline)))? {
            Some(outcome) => outcome.map(|()| None),
            None => self.read(&whole, scratch).map(Some),
        }
    }

    /// Decodes a part of the upright image.
    pub fn read<'s>(mut self, part: &Part, scratch: &'s mut Scratch) -> Result<&'s [u8], Fault> {
        let upright_bytes = part[0].len() * self.form.row_bytes();
        if part.iter().any(Range::is_empty) {
            return Ok(room(&mut scratch.stored, upright_bytes));
        }
        let (size, pixel) = (self.decoder.size(), self.form.pixel_bytes());
        let stored_part = self.orientation.stored_part(part, size);
        let stored = room(&mut scratch.stored, stored_part[0].len() * size[1] * pixel);
        guarded(|| self.decoder.read(&stored_part, stored, &mut scratch.baseline))?;
        if self.orientation == Orientation::UPRIGHT {
            return Ok(stored);
        }
        let upright = room(&mut scratch.upright, upright_bytes);
        self.orientation.copy_upright(stored, size, pixel, part, upright);
        Ok(upright)
    }
}

/// A decoder's panic on a strange file is that file's fault.
fn guarded<T>(decode: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_panic(decode).unwrap_or_else(|_| Err(Fault::Header("the decoder fails on it".into())))
}
