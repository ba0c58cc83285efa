//! Writing shards, and committing them as a dataset.

mod commit;
mod disk;
mod link;
mod shard;

pub use commit::{Claim, Contents, KnownLengths};
pub use disk::{Disk, DiskFile, RealDisk};
pub use link::{LinkedArray, link, relink};
pub use shard::{ArrayShardWriter, ShardWriter};

use crate::format::Id;

fn random_id() -> Id {
    let mut id = Id::default();
    getrandom::fill(&mut id).expect("the system has a source of randomness");
    id
}
