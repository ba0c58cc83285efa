//! Memory across the boundary: Python's buffers lent to Rust, and pooled memory lent to Python.
#![allow(unsafe_code)]

use crate::error::{Result, invalid};
use pyo3::{buffer::PyUntypedBuffer, ffi, prelude::*};
use shardfeed_core::{gather::Buffer, memory, simd};
use std::{
    ffi::c_int,
    sync::{Arc, Mutex, Weak},
};

/// Any contiguous Python buffer, which stays exported while this lives.
pub struct BorrowedBuffer(PyUntypedBuffer);

impl<'py> FromPyObject<'_, 'py> for BorrowedBuffer {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(&object)?;
        if buffer.is_c_contiguous() { Ok(Self(buffer)) } else { Err(invalid("the buffer is not contiguous").into()) }
    }
}

impl BorrowedBuffer {
    pub fn bytes(&self) -> &[u8] {
        if self.0.len_bytes() == 0 {
            return &[];
        }
        // SAFETY: the export keeps these contiguous bytes alive, and the package does not write to what it passes in.
        unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }

    pub fn to_vec<T: bytemuck::Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(self.bytes())
    }

    pub fn writable(&self) -> Result<Buffer> {
        if self.0.readonly() {
            return Err(invalid("the buffer is read-only"));
        }
        Ok(Buffer { start: self.0.buf_ptr().cast(), len: self.0.len_bytes() })
    }
}

/// Copies between two buffers of one length that do not overlap, without holding the GIL.
#[pyfunction]
pub fn copy(py: Python<'_>, target: BorrowedBuffer, source: BorrowedBuffer) -> Result<()> {
    let (to, from) = (target.writable()?, source.bytes());
    if to.len != from.len() || to.start.addr().abs_diff(from.as_ptr().addr()) < to.len {
        return Err(invalid("the buffers differ in length, or overlap"));
    }
    if to.len > 0 {
        // SAFETY: the export keeps these bytes alive, and the package passes a fresh buffer that nothing else uses.
        let to = unsafe { std::slice::from_raw_parts_mut(to.start, to.len) };
        py.detach(|| simd::copy(to, from));
    }
    Ok(())
}

/// The pool is only locked while the GIL is held, so a fork never finds it locked.
#[pyclass(frozen)]
pub struct Pool(Arc<Mutex<memory::Pool>>);

#[pymethods]
impl Pool {
    #[new]
    fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(memory::Pool::new(limit))))
    }

    fn allow(&self, limit: usize) {
        self.0.lock().unwrap().allow(limit);
    }

    fn take(&self, len: usize) -> Result<PooledBuffer> {
        let memory = self.0.lock().unwrap().take(len);
        Ok(PooledBuffer { memory: Some(memory?), len, pool: Arc::downgrade(&self.0) })
    }
}

/// Returns to its pool when deallocated, not when a buffer is released: torch releases at once and keeps the object.
#[pyclass(frozen)]
pub struct PooledBuffer {
    memory: Option<memory::Memory>,
    len: usize,
    pool: Weak<Mutex<memory::Pool>>,
}

#[pymethods]
impl PooledBuffer {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let block = this.get();
        let start = block.memory.as_ref().expect("present until dropped").start();
        // SAFETY: Python passes a valid view, which takes a reference to the object that owns these bytes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start.cast(), block.len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let (Some(pool), Some(memory)) = (self.pool.upgrade(), self.memory.take()) {
            pool.lock().unwrap().give(memory);
        }
    }
}
