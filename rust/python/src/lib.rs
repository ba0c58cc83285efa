//! Carries types and errors between Python and `shardfeed_core`. Defaults and wording are Python's.
//!
//! Each record crosses as a class with named members, and `_native.pyi` declares them all. Only the manifest is JSON.

mod buckets;
mod budget;
mod buffer;
mod error;
mod folder;
mod gather;
mod image;
mod moments;
mod order;
mod pack;
mod pipeline;
mod store;
mod transform;
mod view;
mod worker;
mod write;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;
    use shardfeed_core as core;

    #[pymodule_export]
    use crate::{
        buckets::{Batching, BucketBatch, BucketEpoch, Buckets},
        budget::{
            Budget, FieldGroup, Footprint, IoOptions, Machine, MemoryGauge, Need, Shortage, Supply, choose_budget,
        },
        buffer::{Pool, PooledBuffer, copy},
        folder::{RemoteFolder, cache_grants, setting_name},
        gather::{BatchLayout, BufferSpec, Content, FieldSource, Gatherer},
        image::{CheckedFile, ImageForm},
        moments::{ChannelMoments, Moments},
        order::{Order, Part, RankProgress, Shuffle, mix_counts, permute},
        pack::{DocumentSource, Packed, Packing},
        pipeline::{Counters, Pipeline},
        store::{Digests, Extent, File, ImageFile, Origin, Store},
        transform::{AxisCut, Cut, Move, Region, Run, Stage, Transform},
        view::{IndexMap, Locations},
        worker::{Twister, exit_with_parent},
        write::{
            Chunks, Claim, Field, KnownLengths, LinkedArray, Piece, ShardWriter, copy_shard, is_own_name, link,
            origins, shards_of, write_array_shard,
        },
    };

    #[pymodule_export]
    const ORDER_VERSION: u32 = core::order::VERSION;
    #[pymodule_export]
    const MAX_MANIFEST: u64 = core::format::MAX_MANIFEST;
    #[pymodule_export]
    const MAX_PIXELS: u64 = core::format::MAX_PIXELS;
    #[pymodule_export]
    const MAX_CHUNK: u32 = core::format::MAX_CHUNK;
    #[pymodule_export]
    const DEBUG: bool = cfg!(debug_assertions);

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        core::waiting::on_callers_thread(crate::error::is_interrupted);
        Ok(())
    }

    #[pyfunction]
    fn crc32c(py: Python<'_>, bytes: crate::buffer::BorrowedBuffer) -> u32 {
        let bytes = bytes.bytes();
        py.detach(|| core::format::crc(bytes))
    }

    #[pyfunction]
    fn whole_csv_rows(
        py: Python<'_>,
        bytes: crate::buffer::BorrowedBuffer,
        separator: u8,
        is_last: bool,
    ) -> (usize, bool) {
        let bytes = bytes.bytes();
        let rows = py.detach(|| core::csv::whole_rows(bytes, separator, is_last));
        (rows.end, rows.has_stray_quote)
    }

    #[pyfunction]
    fn force_portable(portable: bool) {
        core::simd::force_portable(portable);
    }
}
