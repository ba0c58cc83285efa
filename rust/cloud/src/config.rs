//! What a client is told, and the library's store that follows from it. Nothing here reads the environment.

use crate::{credentials::CommandCredentials, fault::Fault, http::Transport};
use object_store::{
    ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    http::HttpBuilder,
    multipart::MultipartStore,
};
use serde::Deserialize;
use std::{collections::HashMap, sync::Arc, time::Duration};

/// A kind of server.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    /// Amazon S3, or a store that speaks its protocol.
    S3,
    /// Google Cloud Storage.
    Gs,
    /// Azure Blob Storage.
    Az,
    /// A web server, which is only read.
    Http,
}

impl Service {
    /// The one name of a setting that has several, or `None` if this service has no such setting.
    pub fn setting(self, name: &str) -> Option<String> {
        // Those of the library's own HTTP client would do nothing.
        match self {
            Self::S3 => name.parse().ok().filter(|key| !matches!(key, AmazonS3ConfigKey::Client(_))).map(owned),
            Self::Gs => name.parse().ok().filter(|key| !matches!(key, GoogleConfigKey::Client(_))).map(owned),
            Self::Az => name.parse().ok().filter(|key| !matches!(key, AzureConfigKey::Client(_))).map(owned),
            Self::Http => (name == "token").then(|| name.into()),
        }
    }
}

fn owned(key: impl AsRef<str>) -> String {
    key.as_ref().into()
}

/// How to reach one folder.
pub struct Config {
    /// The kind of server.
    pub service: Service,
    /// The bucket or the container; or for a web server, its scheme and host.
    pub root: String,
    /// The folder's path within that.
    pub prefix: String,
    /// By the names that [`Service::setting`] gives.
    pub settings: HashMap<String, String>,
    /// Prints AWS credentials, unless it is empty.
    pub credential_command: Vec<String>,
    /// What no message may repeat.
    pub secrets: Vec<String>,
    /// How long the server may be silent.
    pub timeout: Duration,
    /// For how long a request that fails is made again.
    pub retry_timeout: Duration,
    /// Whether the server may redirect to another host.
    pub follow_redirects: bool,
    /// Whether another process has reached the server, so that its address is right.
    pub has_answered: bool,
}

/// The library's objects for a folder, in one process.
pub(crate) struct Connection {
    pub store: Arc<dyn ObjectStore>,
    /// `None` for a web server.
    pub parts: Option<Arc<dyn MultipartStore>>,
    pub credentials: Option<Arc<CommandCredentials>>,
}

impl Config {
    /// Makes no request.
    pub(crate) fn connect(&self) -> Result<Connection, Fault> {
        let transport = Transport { timeout: self.timeout, follow_redirects: self.follow_redirects, token: None };
        // The client repeats requests itself, since it also has to repeat those whose body was cut.
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder.with_http_connector(transport).with_retry(once);
                for (name, value) in &self.settings {
                    builder = builder.with_config(name.parse()?, value);
                }
                let store = Arc::new(builder.build()?);
                Connection { store: store.clone(), parts: Some(store), credentials: None }
            }};
        }
        Ok(match self.service {
            Service::S3 if self.credential_command.is_empty() => {
                build!(AmazonS3Builder::new().with_bucket_name(&self.root))
            }
            Service::S3 => {
                let credentials = Arc::new(CommandCredentials::new(self.credential_command.clone()));
                let builder = AmazonS3Builder::new().with_bucket_name(&self.root).with_credentials(credentials.clone());
                Connection { credentials: Some(credentials), ..build!(builder) }
            }
            Service::Gs => build!(GoogleCloudStorageBuilder::new().with_bucket_name(&self.root)),
            Service::Az => build!(MicrosoftAzureBuilder::new().with_container_name(&self.root)),
            Service::Http => {
                let builder = HttpBuilder::new().with_url(&self.root).with_retry(once);
                let transport = Transport { token: self.settings.get("token").cloned(), ..transport };
                Connection {
                    store: Arc::new(builder.with_http_connector(transport).build()?),
                    parts: None,
                    credentials: None,
                }
            }
        })
    }
}
