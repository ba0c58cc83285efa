//! The one place that picks a Python exception.

use pyo3::prelude::*;
use serde::de::{DeserializeOwned, value::StrDeserializer};
use shardfeed_core::Error;
use std::{cell::RefCell, io::ErrorKind};

thread_local! {
    /// What a signal handler raised while this thread waited for a server. It replaces the error of that request.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs the signal handlers, and says whether one has raised.
pub fn is_interrupted() -> bool {
    if INTERRUPTION.with_borrow(Option::is_none) {
        INTERRUPTION.set(Python::try_attach(|py| py.check_signals().err()).flatten());
    }
    INTERRUPTION.with_borrow(Option::is_some)
}

/// For after work that passes over failed requests.
pub fn raise_interruption() -> Result<()> {
    INTERRUPTION.take().map_or(Ok(()), |interruption| Err(Failure(interruption)))
}

pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Some(interruption) = INTERRUPTION.take() {
            return Self(interruption);
        }
        let (class, code) = match &error {
            Error::Corrupt(_) => ("CorruptError", None),
            Error::Invalid(_) => ("InvalidError", None),
            Error::Bug(_) => ("Error", None),
            Error::Io { kind: ErrorKind::NotFound, code, .. } => ("NotFoundError", *code),
            Error::Io { kind: ErrorKind::PermissionDenied, code, .. } => ("AccessError", *code),
            Error::Io { kind: ErrorKind::AlreadyExists, code, .. } => ("ExistsError", *code),
            Error::Io { code, .. } => ("DiskError", *code),
        };
        Self(Python::attach(|py| {
            let make = || -> PyResult<_> {
                let exception = py.import("shardfeed._errors")?.getattr(class)?.call1((error.to_string(),))?;
                if code.is_some() {
                    exception.setattr("errno", code)?;
                }
                Ok(exception)
            };
            make().map_or_else(|failure| failure, PyErr::from_value)
        }))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

pub fn invalid(message: impl ToString) -> Failure {
    Error::Invalid(message.to_string()).into()
}

/// The variant of an enum that has this name, such as the type "float32".
pub fn named<T: DeserializeOwned>(name: &str) -> Result<T> {
    T::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).map_err(invalid)
}
