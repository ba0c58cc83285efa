//! What a conversion asks of the image codecs.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, named},
};
use pyo3::{prelude::*, types::PyBytes};
use shardfeed_core::image::{self, Fault, Image};

#[pyclass(frozen, get_all)]
pub struct CheckedFile {
    /// `None` for a usual JPEG, whose pixels are known to be libjpeg's.
    pixels: Option<Py<PyBytes>>,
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
    fn check(&self, py: Python<'_>, file: &[u8]) -> Result<Option<CheckedFile>> {
        let mut scratch = image::Scratch::default();
        let outcome = py.detach(|| {
            let image = Image::open(file, self.0)?;
            Ok((image.orientation(), image.check(&mut scratch)?))
        });
        match outcome {
            Ok((orientation, pixels)) => {
                Ok(Some(CheckedFile { pixels: pixels.map(|pixels| PyBytes::new(py, pixels).unbind()), orientation }))
            }
            Err(Fault::Header(_)) => Ok(None),
            Err(Fault::Data(fault)) => Err(invalid(fault)),
        }
    }

    fn decode(&self, py: Python<'_>, file: &[u8]) -> Result<Py<PyBytes>> {
        let mut scratch = image::Scratch::default();
        let pixels = py.detach(|| Image::open(file, self.0)?.read(&self.0.whole(), &mut scratch));
        Ok(PyBytes::new(py, pixels.map_err(|fault| invalid(fault.to_string()))?).unbind())
    }

    fn encode_png(&self, py: Python<'_>, pixels: BorrowedBuffer) -> Result<Vec<u8>> {
        let pixels = pixels.bytes();
        Ok(py.detach(|| image::encode_png(pixels, self.0))?)
    }
}
