//! What a conversion asks of the image codecs.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, named},
};
use pyo3::{prelude::*, types::PyBytes};
use shardfeed_core::image::{self, Fault, Image};

#[pyclass(frozen, get_all)]
pub struct DecodedFile {
    pixels: Py<PyBytes>,
    orientation: u16,
}

#[pyclass(frozen)]
pub struct ImageForm(image::Form);

#[pymethods]
impl ImageForm {
    #[new]
    fn new(dtype: &str, height: usize, width: usize, channels: usize) -> Result<Self> {
        Ok(Self(image::Form { dtype: named(dtype)?, height, width, channels }))
    }

    /// `None` if the header cannot be read or does not fit this form. It is an error if the pixels are damaged.
    /// To `only_check` for that is quicker, and gives no pixels.
    #[pyo3(signature = (file, only_check = false))]
    fn decode(&self, py: Python<'_>, file: &[u8], only_check: bool) -> Result<Option<DecodedFile>> {
        let (form, mut scratch) = (self.0, image::Scratch::default());
        let outcome = py.detach(|| {
            let image = Image::open(file, form)?;
            let orientation = image.orientation();
            match only_check {
                true => image.check(&mut scratch).map(|()| (orientation, [].as_slice())),
                false => Ok((orientation, image.read(&form.whole(), &mut scratch)?)),
            }
        });
        match outcome {
            Ok((orientation, pixels)) => {
                Ok(Some(DecodedFile { pixels: PyBytes::new(py, pixels).unbind(), orientation }))
            }
            Err(Fault::Header(_)) => Ok(None),
            Err(Fault::Data(fault)) => Err(invalid(fault)),
        }
    }

    fn encode_png(&self, py: Python<'_>, pixels: BorrowedBuffer) -> Result<Vec<u8>> {
        let pixels = pixels.bytes();
        Ok(py.detach(|| image::encode_png(pixels, self.0))?)
    }
}
