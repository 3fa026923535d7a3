//! A provider's `api_key_command`: a shell command that prints the API key.

use std::{collections::BTreeMap, io, path::Path, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::Mutex};

use super::masked_secret;
use crate::{
    egress::{Egress, EgressCause, EgressChannel, EgressStatus},
    error::{Error, Result},
    sandbox::{self, ChildStreams},
    text::{self, mask},
};

/// Long enough for a person to unlock a password manager.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// The exit code of a shell that did not find the program.
const NOT_FOUND: i32 = 127;

/// What each command last printed. The whole process shares it, so that a password manager asks
/// once, however many conversations use the key.
static KEYS: Mutex<BTreeMap<String, SecretString>> = Mutex::const_new(BTreeMap::new());

/// A command that prints an API key, with what is needed to run it.
pub struct KeyCommand<'a> {
    pub command: &'a str,
    /// The folder of the config that names the command.
    pub folder: &'a Path,
    pub egress: &'a Egress,
}

impl KeyCommand<'_> {
    /// Returns the key. It runs the command the first time, and again if the key that it has is the
    /// `rejected` one.
    pub async fn key(&self, rejected: Option<&SecretString>) -> Result<SecretString> {
        let mut keys = KEYS.lock().await;
        if let Some(key) = keys.get(self.command)
            && rejected.is_none_or(|rejected| rejected.expose_secret() != key.expose_secret())
        {
            return Ok(key.clone());
        }
        let key = self.run().await.map_err(|problem| {
            let command = mask::apply(self.command);
            Error::failed(format!("`{}` gave no key", text::clip(&command, 100))).because(problem)
        })?;
        keys.insert(self.command.into(), key.clone());
        Ok(key)
    }

    async fn run(&self) -> Result<SecretString> {
        let program =
            sandbox::trusted_shell_program(self.command, self.folder).map_err(Error::wrap)?;
        let (streams, _, stdout, stderr) = ChildStreams::piped().map_err(Error::wrap)?;
        let is_airgap_on = self.egress.is_airgap_on();
        let child = if is_airgap_on {
            program.spawn_without_network(streams)
        } else {
            let cause = EgressCause::new("api_key_command");
            let status = EgressStatus::Untracked;
            self.egress.record(EgressChannel::Auth, None, cause, status).map_err(Error::wrap)?;
            program.spawn(streams)
        };
        let mut child = child.map_err(Error::wrap)?;
        let exit = async {
            let code = child.wait().await;
            // A process that it left behind would keep the pipes open.
            child.stop().await;
            code
        };
        let finish = async { tokio::try_join!(exit, read_output(stdout), read_output(stderr)) };
        let late = |_| Error::failed(format!("it did not end within {}", text::seconds(TIMEOUT)));
        let (code, printed, complaint) =
            tokio::time::timeout(TIMEOUT, finish).await.map_err(late)?.map_err(Error::wrap)?;

        let key = masked_secret("api_key", &printed);
        if code != 0 {
            let error = failure(code, &complaint);
            return Err(if is_airgap_on {
                error.hint("Airgap keeps it off the network.")
            } else {
                error
            });
        }
        if key.expose_secret().is_empty() {
            return Err(Error::failed("it printed nothing"));
        }
        if key.expose_secret().contains(char::is_whitespace) {
            return Err(Error::failed("it printed more than one word")
                .hint("It must print the key alone. `| head -n 1` keeps the first line."));
        }
        Ok(key)
    }
}

async fn read_output(pipe: pipe::Receiver) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(io::Error::other(format!("it printed over {} KiB", MAX_OUTPUT_BYTES >> 10)));
    }
    Ok(text::decode(&bytes).into_owned())
}

/// Returns the error for a command that exited with `code`, and wrote `complaint` to stderr.
fn failure(code: i32, complaint: &str) -> Error {
    let mut problem = format!("it exited with code {code}");
    if !complaint.trim().is_empty() {
        problem += &format!(": {}", text::clip(&mask::apply(complaint.trim()), 500));
    }
    let error = Error::failed(problem);
    if code == NOT_FOUND {
        return error.hint("Its PATH leaves out the folders that weir can change.");
    }
    error
}
