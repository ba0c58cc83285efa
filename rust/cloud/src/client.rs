//! The requests about the files of one folder, each made again for as long as it may yet succeed.

use crate::{
    config::{Config, Connection},
    fault::Fault,
    ranges::Hedging,
    runtime::{PerProcess, wait},
};
use futures_util::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, PutPayload, path::Path as Key};
use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// The waits between tries grow from the first to the second.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(4));
/// A server is tried for only this long if it has never answered, since its address is probably wrong; or if another
/// request has just given up on it, so that cleaning up does not take as long again.
const IN_DOUBT: Duration = Duration::from_secs(2);

/// One folder on a server.
pub struct Client {
    config: Config,
    prefix: Key,
    connection: PerProcess<Connection>,
    has_answered: AtomicBool,
    has_failed: AtomicBool,
    pub(crate) hedging: PerProcess<Hedging>,
}

/// The last name in a URL.
pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl Client {
    /// Checks the settings, and makes no request.
    pub fn new(config: Config) -> io::Result<Self> {
        let prefix = Key::parse(&config.prefix).map_err(io::Error::other)?;
        let (connection, hedging) = (PerProcess::new(), PerProcess::new());
        let has_answered = config.has_answered.into();
        let client = Self { config, prefix, connection, has_answered, has_failed: false.into(), hedging };
        client.connection().map_err(|fault| client.without_secrets(fault))?;
        Ok(client)
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        self.prefix.clone().join(name)
    }

    pub(crate) fn connection(&self) -> Result<&Connection, Fault> {
        self.connection.get_or_try(|| self.config.connect())
    }

    fn without_secrets(&self, fault: Fault) -> Fault {
        let secrets = self.config.secrets.iter().filter(|secret| !secret.is_empty());
        Fault { text: secrets.fold(fault.text, |text, secret| text.replace(secret, "***")), ..fault }
    }

    /// Makes a `request` until it succeeds, fails for good, or has taken too long.
    pub(crate) async fn retry<'a, T, E: Into<Fault>, F: Future<Output = Result<T, E>>>(
        &'a self,
        request: impl Fn(&'a Connection) -> F,
    ) -> Result<T, Fault> {
        // Time counts from the first failure, since a large request may take long before that.
        let (connection, mut first_failure) = (self.connection()?, None);
        let (mut pause, mut renewable) = (BACKOFF.0, connection.credentials.as_ref());
        for tries in 1.. {
            let began = Instant::now();
            let outcome = request(connection).await.map_err(Into::into);
            let is_unreached = |fault: &Fault| matches!(fault.kind, ErrorKind::NotConnected | ErrorKind::TimedOut);
            self.has_answered.fetch_or(!outcome.as_ref().is_err_and(is_unreached), Relaxed);
            let mut fault = match outcome {
                Ok(value) => {
                    self.has_failed.store(false, Relaxed);
                    return Ok(value);
                }
                Err(fault) => fault,
            };
            if let Some(credentials) = renewable.take_if(|_| fault.kind == ErrorKind::PermissionDenied) {
                credentials.forget(began).await;
                continue;
            }
            let start = *first_failure.get_or_insert_with(Instant::now);
            let is_trusted = self.has_answered.load(Relaxed) && !self.has_failed.load(Relaxed);
            let most = if is_trusted { Duration::MAX } else { IN_DOUBT };
            let left = self.config.retry_timeout.min(most).saturating_sub(start.elapsed());
            if fault.may_pass && left.is_zero() {
                let tried = match self.has_failed.swap(true, Relaxed) {
                    true => "after another request had run out of tries".into(),
                    false => format!("at the last of {tries} tries in {:.0} s", start.elapsed().as_secs_f64()),
                };
                fault.text += &format!(", {tried}. Check the server and the network.");
            }
            if !fault.may_pass || left.is_zero() {
                return Err(self.without_secrets(fault));
            }
            // So that requests which failed together do not come back together.
            let chance = RandomState::new().hash_one(tries) as f64 / u64::MAX as f64;
            tokio::time::sleep(pause.mul_f64(0.5 + chance / 2.0).min(left)).await;
            pause = BACKOFF.1.min(2 * pause);
        }
        unreachable!("time runs out first")
    }

    pub(crate) fn head(&self, name: &str) -> io::Result<Option<ObjectMeta>> {
        let key = self.key(name);
        match wait(self.retry(|connection| connection.store.head(&key))) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// A file's size, if it is there.
    pub fn size(&self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.head(name)?.map(|file| file.size))
    }

    /// A whole file, or `None` if it is longer than `limit`.
    pub fn get(&self, name: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let key = &self.key(name);
        wait(self.retry(|connection| async move {
            let response = connection.store.get(key).await?;
            if response.meta.size > limit {
                return Ok(None);
            }
            let (size, mut body, mut bytes) = (response.meta.size, response.into_stream(), Vec::new());
            while let Some(piece) = body.try_next().await? {
                bytes.extend(&piece);
                if bytes.len() as u64 > size {
                    return Ok(None);
                }
            }
            Ok::<_, Fault>(Some(bytes))
        }))
    }

    /// Fails with `AlreadyExists` if the condition of `mode` does not hold.
    pub(crate) fn put_if(&self, name: &str, bytes: Vec<u8>, mode: PutMode) -> io::Result<()> {
        let (key, payload) = (self.key(name), PutPayload::from(bytes));
        let put = wait(self.retry(|connection| connection.store.put_opts(&key, payload.clone(), mode.clone().into())));
        match put {
            // It may be the first try of this very request, whose answer was lost, that is in the way.
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                match self.get(name, payload.content_length() as u64) {
                    Ok(Some(found)) if payload.iter().flatten().eq(&found) => Ok(()),
                    Err(other) if other.kind() != ErrorKind::NotFound => Err(other),
                    _ => Err(cause),
                }
            }
            put => put.map(drop),
        }
    }

    /// Writes a small file. Unless it may `replace` one, that fails with `AlreadyExists`.
    pub fn put(&self, name: &str, bytes: Vec<u8>, replace: bool) -> io::Result<()> {
        self.put_if(name, bytes, if replace { PutMode::Overwrite } else { PutMode::Create })
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        let key = self.key(name);
        match wait(self.retry(|connection| connection.store.delete(&key))) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// The size of each file in the folder, and `None` for each folder in it, by name.
    pub fn list(&self) -> io::Result<HashMap<String, Option<u64>>> {
        let found = wait(self.retry(|connection| connection.store.list_with_delimiter(Some(&self.prefix))))?;
        let folders = found.common_prefixes.into_iter().map(|key| (key, None));
        let files = found.objects.into_iter().map(|file| (file.location, Some(file.size)));
        // A console makes an empty object for a new folder.
        let within = folders.chain(files).filter(|(key, _)| *key != self.prefix);
        Ok(within.filter_map(|(key, size)| Some((key.filename()?.into(), size))).collect())
    }
}
