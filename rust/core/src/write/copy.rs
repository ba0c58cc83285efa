//! Copying a shard as it is.

use super::Disk;
use crate::{
    Error, Result, format,
    store::{Storage, StorageFile, Store},
};
use std::{io, path::Path};

/// Copies the shard with this `number` into `folder` unless it is there already, and says whether it did.
///
/// One that fails its checksum is not left there.
pub fn copy_shard(store: &Store, number: usize, to: (&dyn Disk, &dyn Storage), folder: &Path) -> Result<bool> {
    let ((disk, storage), entry) = (to, &store.index().files[number]);
    let path = folder.join(format::shard_name(&entry.id));
    let failed = |cause| Error::io("write", &path, cause);
    let source = || store.open_file(number);
    let damaged = || Error::damaged(&store.path(number), "the shard fails its checksum");
    let is_sound = |file: &dyn StorageFile| store.read_through(number, file, |_| Ok(()));
    match storage.open(&path, false).and_then(|file| Ok((file.size()?, file))) {
        // A remote file appears only once it is whole, but a local one may have been cut off before it was synced.
        Ok((size, file)) if size == entry.size && (storage.is_remote() || is_sound(&*file)?) => return Ok(false),
        // Even a damaged one has sound samples, so it makes way only for a better one.
        Ok(_) if is_sound(&*source()?)? => disk.remove(&path).map_err(failed)?,
        Ok(_) => return Err(damaged()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        Err(cause) => return Err(Error::io("read", &path, cause)),
    }
    let (source, mut file) = (source()?, disk.create(&path).map_err(failed)?);
    if !store.read_through(number, &*source, |bytes| file.append(bytes).map_err(failed))? {
        drop(file);
        let _ = disk.remove(&path);
        return Err(damaged());
    }
    file.sync().map_err(failed)?;
    Ok(true)
}
