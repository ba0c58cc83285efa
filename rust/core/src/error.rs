//! The one error type. It is `Clone` because one failed read can fail several batches.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

/// Whatever can go wrong in this crate. The binding picks a Python exception by the variant.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Stored bytes are not what was written.
    #[error("{}", printable(.0))]
    Corrupt(String),
    /// The request cannot be met, though the data is sound.
    #[error("{}", printable(.0))]
    Invalid(String),
    /// The operating system refused.
    #[error("{}", printable(.message))]
    Io {
        /// What was tried, and the cause.
        message: String,
        /// The kind of cause.
        kind: io::ErrorKind,
        /// The system's error number, if there is one.
        code: Option<i32>,
    },
    /// The library panicked.
    #[error("shardfeed has a bug; please report it: {0}")]
    Bug(String),
}

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Words an I/O error as "cannot `verb` `path`: cause".
    pub fn io(verb: &str, path: &Path, cause: io::Error) -> Self {
        let message = format!("cannot {verb} {}: {cause}", path.display());
        Self::Io { message, kind: cause.kind(), code: cause.raw_os_error() }
    }

    pub(crate) fn damaged(path: &Path, what: impl std::fmt::Display) -> Self {
        Self::Corrupt(format!(
            "{}: {what}. Restore it from a copy, or remove the dataset and convert the source again.",
            path.display()
        ))
    }
}

/// Escapes whatever a terminal would act on. The names of a dataset's linked files may come from anyone.
fn printable(message: &str) -> String {
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let mut text = String::new();
    for part in message.split_inclusive(KEPT) {
        let plain = part.strip_suffix(KEPT).unwrap_or(part);
        text.extend(plain.escape_debug().chain(part[plain.len()..].chars()));
    }
    text
}

/// Runs `body`, and turns a panic in it into [`Error::Bug`].
pub(crate) fn catch_panic<T>(body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::Bug(text.unwrap_or("a thread panicked").into())
    })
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
