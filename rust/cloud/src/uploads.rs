//! A remote folder as something that a dataset is written to. Files go up as they are written, and use no disk.

use crate::{
    client::{Client, name_of},
    fault::Fault,
    runtime::{runtime, wait},
};
use object_store::{
    MultipartId, PutMode, PutPayload, UpdateVersion,
    multipart::{MultipartStore, PartId},
    path::Path as Key,
};
use shardfeed_core::{
    Process,
    format::{MANIFEST, MAX_MANIFEST},
    waiting,
    write::{Disk, DiskFile},
};
use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::{task::JoinHandle, time::timeout};

/// A larger file goes up in parts of this size. S3 takes 10,000 of them.
const PART: usize = 8 << 20;
/// The parts of one file that may be on their way.
const PARTS_IN_FLIGHT: usize = 4;
/// How long a writer that gives up waits for its parts to be thrown away.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes the files of a client's folder.
pub struct Uploads {
    client: Arc<Client>,
    /// The condition on which the manifest is replaced.
    manifest: PutMode,
}

impl Uploads {
    /// For shards. It makes no request.
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, manifest: PutMode::Create }
    }

    /// For a commit, which fails unless the manifest is then still what it is now.
    pub fn for_commit(client: Arc<Client>) -> io::Result<Self> {
        let seen = client.head(MANIFEST)?.map(|file| UpdateVersion { e_tag: file.e_tag, version: file.version });
        Ok(Self { client, manifest: seen.map_or(PutMode::Create, PutMode::Update) })
    }
}

impl Disk for Uploads {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let (client, name) = (self.client.clone(), name_of(path).into());
        Ok(Box::new(Upload { client, name, pending: Vec::new(), parts: None }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let moved = self.client.get(name_of(from), MAX_MANIFEST).and_then(|bytes| {
            self.client.put_if(name_of(to), bytes.ok_or(ErrorKind::FileTooLarge)?, self.manifest.clone())
        });
        let _ = self.remove(from);
        // Either file is missing only because of another writer.
        moved.map_err(|cause| if cause.kind() == ErrorKind::NotFound { ErrorKind::AlreadyExists.into() } else { cause })
    }

    fn can_stop_renames(&self) -> bool {
        false
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.client.remove(name_of(path))
    }

    fn remove_all(&self, paths: Vec<PathBuf>) {
        let remove =
            |path: PathBuf| self.remove(&path).map_err(|cause| shardfeed_core::Error::io("remove", &path, cause));
        let _ = waiting::for_each(paths, remove);
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Ok(self.client.list()?.into_iter().filter_map(|(name, size)| size.and(Some(name))).collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.client.size(name_of(path))?.is_some())
    }
}

/// A file, which appears when it is synced.
struct Upload {
    client: Arc<Client>,
    name: String,
    pending: Vec<u8>,
    parts: Option<Parts>,
}

/// Those of a large file. Unless it is completed they are thrown away, since the store would charge for them.
struct Parts {
    client: Arc<Client>,
    store: Arc<dyn MultipartStore>,
    key: Key,
    id: MultipartId,
    bytes: u64,
    done: Vec<PartId>,
    in_flight: VecDeque<JoinHandle<Result<PartId, Fault>>>,
    process: Process,
    is_complete: bool,
}

impl DiskFile for Upload {
    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(head) = bytes.split_off(..PART - self.pending.len()) {
            self.pending.extend(head);
            let parts = self.parts.take().map_or_else(|| Parts::begin(&self.client, &self.name), Ok)?;
            self.parts.insert(parts).send(mem::replace(&mut self.pending, Vec::with_capacity(PART)))?;
        }
        self.pending.extend(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let rest = mem::take(&mut self.pending);
        let Some(mut parts) = self.parts.take() else { return self.client.put(&self.name, rest, true) };
        if !rest.is_empty() {
            parts.send(rest)?;
        }
        match parts.complete() {
            // The first try may have done it, and its answer been lost.
            Err(cause) if cause.kind() == ErrorKind::NotFound && self.client.size(&self.name)? == Some(parts.bytes) => {
                Ok(())
            }
            completed => completed,
        }
    }
}

impl Parts {
    fn begin(client: &Arc<Client>, name: &str) -> io::Result<Self> {
        let (store, key) = (client.connection()?.parts.clone().ok_or(ErrorKind::Unsupported)?, client.key(name));
        let id = wait(client.retry(|_| store.create_multipart(&key)))?;
        let (done, in_flight, process) = (Vec::new(), VecDeque::new(), Process::current());
        Ok(Self { client: client.clone(), store, key, id, bytes: 0, done, in_flight, process, is_complete: false })
    }

    fn wait_until(&mut self, in_flight: usize) -> io::Result<()> {
        while self.in_flight.len() > in_flight {
            let part = wait(&mut self.in_flight[0]);
            self.in_flight.pop_front().inspect(|task| task.abort());
            self.done.push(part??);
        }
        Ok(())
    }

    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.wait_until(PARTS_IN_FLIGHT - 1)?;
        self.bytes += bytes.len() as u64;
        let (client, store, key, id) = (self.client.clone(), self.store.clone(), self.key.clone(), self.id.clone());
        let (number, part) = (self.done.len() + self.in_flight.len(), PutPayload::from(bytes));
        let send = async move { client.retry(|_| store.put_part(&key, &id, number, part.clone())).await };
        self.in_flight.push_back(runtime()?.spawn(send));
        Ok(())
    }

    fn complete(&mut self) -> io::Result<()> {
        self.wait_until(0)?;
        wait(self.client.retry(|_| self.store.complete_multipart(&self.key, &self.id, self.done.clone())))?;
        self.is_complete = true;
        Ok(())
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return mem::forget((mem::take(&mut self.in_flight), self.store.clone()));
        }
        self.in_flight.iter().for_each(JoinHandle::abort);
        if let (false, Ok(runtime)) = (self.is_complete, runtime()) {
            let _ = runtime
                .block_on(async { timeout(ABORT_TIMEOUT, self.store.abort_multipart(&self.key, &self.id)).await });
        }
    }
}
