//! What a process that runs the user's functions cannot do well in Python.

use crate::{buffer::BorrowedBuffer, error::Result};
use pyo3::prelude::*;
use shardfeed_core::fill_state;

/// The state of a Mersenne Twister, wherever it lies: its words, and its position among them.
#[pyclass(frozen)]
pub struct Twister {
    words: BorrowedBuffer,
    position: BorrowedBuffer,
    number: u64,
}

#[pymethods]
impl Twister {
    #[new]
    fn new(words: BorrowedBuffer, position: BorrowedBuffer, number: u64) -> Self {
        Self { words, position, number }
    }

    /// Any words are a valid state, so they need none of the slow mixing that a short seed does.
    #[allow(unsafe_code)]
    fn seed(&self, draw: u64) -> Result<()> {
        let (words, position) = (self.words.writable()?, self.position.writable()?);
        // SAFETY: the exports keep both alive and writable, and each slice is gone before the next is made.
        unsafe {
            fill_state(std::slice::from_raw_parts_mut(words.start, words.len), self.number, draw);
            position.start.write_bytes(0, position.len);
        }
        Ok(())
    }
}

/// Ends this process soon after `parent` has ended, even while another thread holds the GIL.
#[pyfunction]
#[allow(unsafe_code)]
pub fn exit_with_parent(parent: u32) -> PyResult<()> {
    #[cfg(unix)]
    std::thread::Builder::new().name("sf-watch".into()).spawn(move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        // SAFETY: it takes no pointer. Exit handlers must not run beside the other threads.
        unsafe { libc::_exit(1) }
    })?;
    Ok(())
}
