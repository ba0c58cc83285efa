//! Writing shards, and committing them as a dataset.

mod commit;
mod compress;
mod copy;
mod disk;
mod extent;
mod file;
mod link;
mod shard;

pub use commit::{Claim, Contents, KnownLengths};
pub use copy::copy_shard;
pub use disk::{Disk, DiskFile, RealDisk};
pub use link::{Chunks, LinkedArray, link, relink};
pub use shard::{ArrayShardWriter, ShardWriter};

use crate::format::Id;

fn random_id() -> Id {
    let mut id = Id::default();
    getrandom::fill(&mut id).expect("the system has a source of randomness");
    id
}
