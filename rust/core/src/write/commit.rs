//! The commit protocol of `docs/format.md`.

use super::{Disk, random_id};
use crate::{
    Error, Result,
    error::require,
    format::{self, BLOCKS, Extent, Field, Index, IndexEntry, MANIFEST, MAX_INDEX, Manifest},
    store::{Storage, sum_lengths},
};
use serde_json::value::RawValue;
use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The parts of a manifest that the caller decides.
pub struct Contents {
    /// The number of samples.
    pub rows: u64,
    /// The fields, in the order that the index numbers them.
    pub fields: Vec<Field>,
    /// A JSON object.
    pub metadata: Box<RawValue>,
    /// A JSON list.
    pub history: Box<RawValue>,
    /// An entry for each of the first fields. They save an append reading those rows' tables.
    pub known_lengths: Vec<KnownLengths>,
}

/// The checksum of the lengths of a ragged field's first rows.
#[derive(Clone, Copy, Default)]
pub struct KnownLengths {
    /// How many rows it covers.
    pub rows: u64,
    /// The checksum.
    pub sum: u32,
}

/// The right to commit in a folder, which lasts until another is made there. It needs no file lock.
pub struct Claim {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    token: String,
    /// Files that an earlier writer may yet commit. Only a commit of this one rules that out.
    spared: HashSet<String>,
}

fn temporary_name() -> String {
    format!("{}.tmp", format::hex(&random_id()))
}

impl Claim {
    /// Claims a folder, which ends every earlier claim on it.
    pub fn new(disk: Arc<dyn Disk>, folder: &Path) -> Result<Self> {
        let mut claim = Self { disk, folder: folder.into(), token: temporary_name(), spared: HashSet::new() };
        let is_remote = !claim.disk.can_stop_renames();
        // A remote file appears once it is synced.
        let token = claim.disk.create(&folder.join(&claim.token));
        let made = token.and_then(|mut file| if is_remote { file.sync() } else { Ok(()) });
        made.map_err(|cause| Error::io("write in", folder, cause))?;
        // Twice: a manifest written before its writer's token went is certain to be in the second listing.
        if claim.remove_rivals()? {
            claim.remove_rivals()?;
        }
        if is_remote {
            claim.spared = claim.list()?.into_iter().collect();
        }
        Ok(claim)
    }

    /// Removes other writers' tokens and waiting manifests, and says whether there were any.
    fn remove_rivals(&self) -> Result<bool> {
        let mut rivals = self.list()?;
        rivals.retain(|name| name.ends_with(".tmp") && *name != self.token);
        for name in &rivals {
            match self.disk.remove(&self.folder.join(name)) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::io("write in", &self.folder, cause));
                }
                _ => {}
            }
        }
        Ok(!rivals.is_empty())
    }

    /// Makes the folder hold the dataset that `index` describes, and removes the files of any other.
    /// The new shards' row tables are read back from `storage`.
    pub fn commit(&self, contents: Contents, mut index: Index, storage: &dyn Storage) -> Result<()> {
        let (Contents { rows, fields, metadata, history, known_lengths }, folder) = (contents, self.folder.display());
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
        let digest = |field| index.digests(field, rows).expect("checked above").values;
        let digests = (0..fields.len()).map(digest).collect();
        // A row table that cannot be read just now is no reason to fail: a reader then sums the lengths itself.
        let lengths = fields.iter().enumerate().map(|(number, field)| {
            let KnownLengths { rows: known, sum } = known_lengths.get(number).copied().unwrap_or_default();
            let extents = (field.varying() > 0).then(|| index.extents_for(number, known..rows))??;
            sum_lengths(storage, &self.folder, &index, field, extents, sum).ok()
        });
        let (lengths, has_blocks) = (lengths.collect(), index.extents.iter().any(Extent::has_blocks));
        let requires = Vec::from_iter(has_blocks.then(|| BLOCKS.into()));
        let manifest = Manifest { requires, rows, lengths, fields, index: entry, digests, metadata, history };

        let temporary = temporary_name();
        for (name, bytes) in [(&manifest.index.name(), encoded), (&temporary, manifest.encode()?)] {
            let path = self.folder.join(name);
            let written = self.disk.create(&path).and_then(|mut file| file.append(&bytes).and_then(|()| file.sync()));
            written.map_err(|cause| Error::io("write", &path, cause))?;
        }
        self.sync()?;
        let shards = index.files.iter().filter(|file| !file.is_linked()).map(|file| format::shard_name(&file.id));
        let mut missing: HashSet<_> = shards.chain([manifest.index.name()]).collect();
        let mut unused = self.list()?;
        unused.retain(|name| !missing.remove(name) && *name != temporary);
        let overtaken = Error::Invalid(format!(
            "another writer has taken over {folder}, so nothing was committed. Write to one path from one process at a time."
        ));
        if !(missing.is_empty() && self.holds()?) {
            return Err(overtaken);
        }
        let target = self.folder.join(MANIFEST);
        self.disk.rename(&self.folder.join(temporary), &target).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => overtaken,
            _ => Error::io("replace", &target, cause),
        })?;
        self.remove(unused)
    }

    /// Removes the files that writers made, except those in `keep`.
    pub fn sweep(&self, keep: &HashSet<String>) -> Result<()> {
        let mut unused = self.list()?;
        unused.retain(|name| !keep.contains(name) && !self.spared.contains(name));
        self.remove(unused)
    }

    /// Removes files that were listed earlier.
    fn remove(&self, names: Vec<String>) -> Result<()> {
        // The manifest must be durable before the files of an older one go.
        self.sync()?;
        // If the claim still holds after the listing, none of those files is a later writer's.
        if self.holds()? {
            self.disk.remove_all(
                names.iter().filter(|name| **name != self.token).map(|name| self.folder.join(name)).collect(),
            );
        }
        Ok(())
    }

    fn holds(&self) -> Result<bool> {
        self.disk.exists(&self.folder.join(&self.token)).map_err(|cause| Error::io("list", &self.folder, cause))
    }

    /// Gives the claim up.
    pub fn release(&self) {
        let _ = self.disk.remove(&self.folder.join(&self.token));
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync_folder(&self.folder).map_err(|cause| Error::io("sync", &self.folder, cause))
    }

    /// The files that writers made.
    fn list(&self) -> Result<Vec<String>> {
        let names = self.disk.list(&self.folder).map_err(|cause| Error::io("list", &self.folder, cause))?;
        Ok(names.into_iter().filter(|name| format::is_own_name(name)).collect())
    }
}
