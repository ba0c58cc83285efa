//! AWS credentials that a command prints, as a profile's `credential_process` does. They are renewed while in use.

use crate::fault::Fault;
use async_trait::async_trait;
use object_store::{CredentialProvider, aws::AwsCredential};
use serde::Deserialize;
use std::{
    io::ErrorKind,
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

/// The command is run this often. What it prints must last that long.
const LIFETIME: Duration = Duration::from_secs(300);

/// What the command prints, as JSON.
#[derive(Deserialize)]
struct Printed {
    key: String,
    secret: String,
    token: Option<String>,
}

struct Held {
    credential: Arc<AwsCredential>,
    since: Instant,
}

pub struct CommandCredentials {
    command: Vec<String>,
    held: Mutex<Option<Held>>,
}

impl std::fmt::Debug for CommandCredentials {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("CommandCredentials")
    }
}

impl CommandCredentials {
    pub fn new(command: Vec<String>) -> Self {
        Self { command, held: Mutex::default() }
    }

    /// Forgets those that a request which began at this time was refused with.
    pub async fn forget(&self, refused: Instant) {
        self.held.lock().await.take_if(|held| held.since < refused);
    }

    async fn run(&self) -> Result<Arc<AwsCredential>, Fault> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::null());
        let hung = |_| Fault::lasting(ErrorKind::TimedOut, "the AWS profile gave no credentials within a minute");
        let ended = timeout(Duration::from_secs(60), spawn_blocking(move || command.output())).await.map_err(hung)?;
        let output = ended.map_err(std::io::Error::from)??;
        let Printed { key, secret, token } = serde_json::from_slice(&output.stdout).map_err(|_| {
            let said = String::from_utf8_lossy(&output.stderr);
            Fault::lasting(
                ErrorKind::PermissionDenied,
                said.lines().last().unwrap_or("the profile gave no credentials"),
            )
        })?;
        Ok(Arc::new(AwsCredential { key_id: key, secret_key: secret, token }))
    }
}

#[async_trait]
impl CredentialProvider for CommandCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| held.since.elapsed() < LIFETIME) {
            return Ok(held.credential.clone());
        }
        // If they cannot be renewed just now, the old ones serve until the store refuses them.
        let found = self.run().await.or_else(|fault| held.take().map(|old| old.credential).ok_or(fault));
        let credential = found.map_err(|fault| object_store::Error::Generic { store: "S3", source: fault.into() })?;
        Ok(held.insert(Held { credential, since: Instant::now() }).credential.clone())
    }
}
