//! The shard format, and the pipeline that turns it into batches.
//!
//! A batch flows one way: [`order`] picks samples, [`view`] finds their bytes, [`fetch`] makes those readable in
//! time, `decode` undoes their encoding (through `codec` or [`image`]), [`transform`] changes them, and [`gather`]
//! has them land in the batch. [`pipeline`] owns the threads that run all this, and [`budget`] chooses how.

#![deny(missing_docs)]

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("shardfeed needs a little-endian 64-bit target");

pub mod budget;
mod codec;
pub mod csv;
mod decode;
mod error;
pub mod fetch;
pub mod format;
pub mod gather;
mod hash;
pub mod image;
mod lookup;
pub mod memory;
pub mod numeric;
pub mod order;
pub mod pipeline;
pub mod simd;
pub mod store;
mod sys;
#[cfg(test)]
mod tests;
pub mod transform;
pub mod view;
pub mod waiting;
pub mod write;

pub use error::{Error, Result};
pub use hash::fill_state;
pub use sys::Process;
