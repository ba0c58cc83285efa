//! The one error type. It is `Clone` because one failed read can fail several batches.

use std::{io, path::Path};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Stored bytes are not what was written.
    #[error("{0}")]
    Corrupt(String),
    /// The request cannot be met, though the data is sound.
    #[error("{0}")]
    Invalid(String),
    /// The operating system refused.
    #[error("{message}")]
    Io { message: String, kind: io::ErrorKind, code: Option<i32> },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Words an I/O error as "cannot `verb` `path`: cause".
    pub(crate) fn io(verb: &str, path: &Path, cause: io::Error) -> Self {
        let message = format!("cannot {verb} {}: {cause}", path.display());
        Self::Io { message, kind: cause.kind(), code: cause.raw_os_error() }
    }

    pub(crate) fn damaged(path: &Path, what: impl std::fmt::Display) -> Self {
        Self::Corrupt(format!("{}: {what}. Restore it from a copy, or convert the source again.", path.display()))
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
