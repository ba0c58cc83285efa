//! Where a dataset lies: in a local folder, or in a remote one.

use crate::error::{Result, invalid, named};
use pyo3::{prelude::*, types::PyBytes};
use shardfeed_cloud::{Cache, Client, Config, Downloads, Service, Uploads};
use shardfeed_core::{
    Error,
    store::{LocalStorage, Storage},
    write::{Disk, RealDisk},
};
use std::{collections::HashMap, io, path::PathBuf, sync::Arc, time::Duration};

#[pyclass(frozen)]
pub struct RemoteFolder {
    url: PathBuf,
    downloads: Downloads,
}

impl RemoteFolder {
    /// Makes a request about the file of this `name`, or with "" about the folder.
    fn request<T: Send>(
        &self,
        py: Python<'_>,
        (verb, name): (&str, &str),
        request: impl FnOnce(&Client) -> io::Result<T> + Send,
    ) -> Result<T> {
        Ok(py
            .detach(|| request(&self.downloads.client))
            .map_err(|cause| Error::io(verb, &self.url.join(name), cause))?)
    }
}

#[pymethods]
impl RemoteFolder {
    /// `cache` is its folder, this dataset's name in it, and its size.
    #[new]
    #[pyo3(signature = (
        url, *, service, root, prefix, settings, credential_command, secrets, timeout, retry_timeout, follow_redirects,
        has_answered, cache
    ))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        url: String,
        service: &str,
        root: String,
        prefix: String,
        settings: HashMap<String, String>,
        credential_command: Vec<String>,
        secrets: Vec<String>,
        timeout: f64,
        retry_timeout: f64,
        follow_redirects: bool,
        has_answered: bool,
        cache: Option<(PathBuf, String, u64)>,
    ) -> Result<Self> {
        let config = Config {
            service: named(service)?,
            root,
            prefix,
            settings,
            credential_command,
            secrets,
            timeout: Duration::try_from_secs_f64(timeout).map_err(invalid)?,
            retry_timeout: Duration::try_from_secs_f64(retry_timeout).map_err(invalid)?,
            follow_redirects,
            has_answered,
        };
        let client = Client::new(config).map_err(|cause| invalid(format!("cannot use {url}: {cause}")))?.into();
        let cache = cache.map(|(folder, dataset, size)| Cache::new(folder, dataset, size).into());
        Ok(Self { url: url.into(), downloads: Downloads { client, cache } })
    }

    fn size(&self, py: Python<'_>, name: &str) -> Result<Option<u64>> {
        self.request(py, ("read", name), |client| client.size(name))
    }

    fn read<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyBytes>> {
        let bytes = self.request(py, ("read", name), |client| client.get(name, u64::MAX))?;
        Ok(PyBytes::new(py, &bytes.unwrap_or_default()))
    }

    #[pyo3(signature = (name, data, *, replace))]
    fn write(&self, py: Python<'_>, name: &str, data: &[u8], replace: bool) -> Result<()> {
        self.request(py, ("write", name), |client| client.put(name, data.into(), replace))
    }

    fn remove(&self, py: Python<'_>, name: &str) -> Result<()> {
        self.request(py, ("remove", name), |client| client.remove(name))
    }

    fn listing(&self, py: Python<'_>) -> Result<HashMap<String, Option<u64>>> {
        self.request(py, ("list", ""), Client::list)
    }
}

/// The one name of a service's setting, if it has such a setting.
#[pyfunction]
pub fn setting_name(service: &str, name: &str) -> Result<Option<String>> {
    Ok(named::<Service>(service)?.setting(name))
}

/// The bytes that each dataset has been granted in a cache.
#[pyfunction]
pub fn cache_grants(folder: PathBuf) -> io::Result<HashMap<String, u64>> {
    Cache::granted(folder)
}

/// A path, or an object whose `native` is a [`RemoteFolder`].
pub struct Folder {
    pub path: PathBuf,
    remote: Option<Downloads>,
}

impl FromPyObject<'_, '_> for Folder {
    type Error = PyErr;

    fn extract(folder: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Some(native) = folder.getattr_opt("native")? else {
            return Ok(Self { path: folder.extract()?, remote: None });
        };
        let RemoteFolder { url, downloads } = native.cast::<RemoteFolder>()?.get();
        Ok(Self { path: url.clone(), remote: Some(downloads.clone()) })
    }
}

impl Folder {
    pub fn storage(&self) -> Arc<dyn Storage> {
        self.remote.clone().map_or(Arc::new(LocalStorage), |downloads| Arc::new(downloads))
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.remote.as_ref().map_or(Arc::new(RealDisk), |remote| Arc::new(Uploads::new(remote.client.clone())))
    }

    pub fn disk_for_commit(&self) -> shardfeed_core::Result<Arc<dyn Disk>> {
        let Some(remote) = &self.remote else { return Ok(self.disk()) };
        let uploads = Uploads::for_commit(remote.client.clone());
        Ok(Arc::new(uploads.map_err(|cause| Error::io("write in", &self.path, cause))?))
    }
}
