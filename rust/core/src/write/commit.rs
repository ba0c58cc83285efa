//! The commit protocol of `docs/format.md`.

use super::{Disk, random_id};
use crate::{
    Error, Result,
    error::require,
    format::{self, Field, Index, IndexEntry, MANIFEST, MAX_INDEX, Manifest},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The parts of a manifest that the caller decides.
#[derive(Deserialize)]
pub struct Contents {
    pub rows: u64,
    pub fields: Vec<Field>,
    pub metadata: Box<RawValue>,
    pub history: Box<RawValue>,
}

/// The right to commit in a folder, which lasts until another is made there. It needs no file lock.
pub struct Claim {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    token: String,
}

fn temporary_name() -> String {
    format!("{}.tmp", format::hex(&random_id()))
}

impl Claim {
    pub fn new(disk: Arc<dyn Disk>, folder: &Path) -> Result<Self> {
        let claim = Self { disk, folder: folder.into(), token: temporary_name() };
        claim.disk.create(&folder.join(&claim.token)).map_err(|cause| Error::io("write in", folder, cause))?;
        // Twice: a manifest written before its writer's token went is certain to be in the second listing.
        for _ in 0..2 {
            for name in claim.list()?.iter().filter(|name| name.ends_with(".tmp") && **name != claim.token) {
                match claim.disk.remove(&folder.join(name)) {
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                        return Err(Error::io("write in", folder, cause));
                    }
                    _ => {}
                }
            }
        }
        Ok(claim)
    }

    /// Makes the folder hold the dataset that `index` describes, and removes the files of any other.
    pub fn commit(&self, contents: Contents, mut index: Index) -> Result<()> {
        let (Contents { rows, fields, metadata, history }, folder) = (contents, self.folder.display());
        index.extents.sort_by_key(|extent| extent.field);
        format::check_fields(&fields)
            .and_then(|()| index.check(&fields, rows))
            .map_err(|fault| Error::Invalid(format!("cannot commit {folder}: {fault}")))?;
        let encoded = index.encode();
        require!(
            encoded.len() as u64 <= MAX_INDEX,
            "{folder} would need an index of more than 192 MiB. Use larger shards, or make several datasets and sf.concat them."
        );
        let entry =
            IndexEntry { id: format::hex(&random_id()), bytes: encoded.len() as u64, crc32c: format::crc(&encoded) };
        let digests = (0..fields.len()).map(|field| index.digest(field)).collect();
        let manifest = Manifest { rows, fields, index: entry, digests, metadata, history };

        let temporary = temporary_name();
        for (name, bytes) in [(&manifest.index.name(), encoded), (&temporary, manifest.encode()?)] {
            let path = self.folder.join(name);
            let written = self.disk.create(&path).and_then(|mut file| file.append(&bytes).and_then(|()| file.sync()));
            written.map_err(|cause| Error::io("write", &path, cause))?;
        }
        self.sync()?;
        let shards = index.files.iter().filter(|file| !file.is_linked()).map(|file| format::shard_name(&file.id));
        let (names, present) = (shards.chain([manifest.index.name()]).collect::<HashSet<_>>(), self.list()?);
        require!(
            present.contains(&self.token) && names.is_subset(&present),
            "another writer has taken over {folder}, so nothing was committed. Write to one path from one process at a time."
        );
        let target = self.folder.join(MANIFEST);
        self.disk
            .rename(&self.folder.join(temporary), &target)
            .map_err(|cause| Error::io("replace", &target, cause))?;
        self.sweep(&names)
    }

    /// Removes the files that writers made, except those in `keep`. One that cannot be removed does no harm.
    pub fn sweep(&self, keep: &HashSet<String>) -> Result<()> {
        // The manifest that names `keep` must be durable before the files of an older one go.
        self.sync()?;
        let names = self.list()?;
        // If the claim still holds after the listing, none of those files is a later writer's.
        if self.list()?.contains(&self.token) {
            for name in names.difference(keep).filter(|name| **name != self.token) {
                let _ = self.disk.remove(&self.folder.join(name));
            }
        }
        Ok(())
    }

    pub fn release(&self) {
        let _ = self.disk.remove(&self.folder.join(&self.token));
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync_folder(&self.folder).map_err(|cause| Error::io("sync", &self.folder, cause))
    }

    /// The files that writers made.
    fn list(&self) -> Result<HashSet<String>> {
        let names = self.disk.list(&self.folder).map_err(|cause| Error::io("list", &self.folder, cause))?;
        Ok(names.into_iter().filter(|name| format::is_own_name(name)).collect())
    }
}
