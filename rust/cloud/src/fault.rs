//! Why a request failed, in words that hold no secret, and whether it is worth making again.

use object_store::client::{HttpError, HttpErrorKind};
use reqwest::StatusCode;
use std::{
    error::Error,
    io::{self, ErrorKind},
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    pub kind: ErrorKind,
    pub text: String,
    pub may_pass: bool,
}

impl Fault {
    /// One that another try would meet again.
    pub fn lasting(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), may_pass: false }
    }

    pub fn passing(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self { may_pass: true, ..Self::lasting(kind, text) }
    }

    /// For an answer with this `status`, and the service's own `code` for it, such as "ExpiredToken".
    pub fn of_status(status: StatusCode, code: &str) -> Self {
        let text = format!(
            "the server answered {status}{}",
            if code.is_empty() { String::new() } else { format!(" ({code})") }
        );
        match status.as_u16() {
            400 if code == "RequestTimeout" => Self::passing(ErrorKind::Other, text),
            400 if !code.contains("Token") => Self::lasting(ErrorKind::Other, text),
            400 | 401 | 403 => Self::lasting(
                ErrorKind::PermissionDenied,
                text + ". Give credentials that are right, have not expired, and allow this.",
            ),
            404 => Self::lasting(ErrorKind::NotFound, text),
            304 | 409 | 412 => Self::lasting(ErrorKind::AlreadyExists, text),
            416 => Self::lasting(ErrorKind::UnexpectedEof, text),
            408 | 429 | 500 | 502.. => Self::passing(ErrorKind::Other, text),
            _ => Self::lasting(ErrorKind::Other, text),
        }
    }
}

/// The library's own messages have the request's URL, which may be signed. So only the innermost cause is kept.
impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        let causes: Vec<_> = std::iter::successors(Some(&error as &dyn Error), |&each| each.source()).collect();
        if let Some(fault) = causes.iter().find_map(|cause| cause.downcast_ref::<Self>()) {
            return fault.clone();
        }
        let cause = causes[causes.len() - 1];
        let broken = |kind| Self::passing(kind, format!("the connection failed: {cause}"));
        match causes.iter().find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind) {
            Some(HttpErrorKind::Connect) => broken(ErrorKind::NotConnected),
            Some(_) => broken(ErrorKind::ConnectionAborted),
            None => Self::lasting(ErrorKind::Other, cause.to_string()),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::lasting(error.kind(), error.to_string())
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind, fault.text)
    }
}
