//! Object stores and web servers, as a [`Storage`](shardfeed_core::store::Storage) and a
//! [`Disk`](shardfeed_core::write::Disk) for `shardfeed_core`.
//!
//! A [`Client`] makes the requests for one dataset's folder, and repeats those that fail. [`Downloads`] reads through
//! it and a [`Cache`], and [`Uploads`] writes through it. Every call blocks, and none that a fork interrupts holds up
//! the child. The paths that they are given are URLs, of which only the last name counts.

#![deny(missing_docs)]

mod cache;
mod client;
mod config;
mod credentials;
mod downloads;
mod fault;
mod http;
mod ranges;
mod runtime;
mod uploads;

pub use cache::Cache;
pub use client::Client;
pub use config::{Config, Service};
pub use downloads::Downloads;
pub use uploads::Uploads;
