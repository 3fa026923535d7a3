//! Running a command of the user's that prints a credential.

use std::{io, path::Path, time::Duration};

use tokio::{io::AsyncReadExt, net::unix::pipe};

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

/// A shell command that prints a credential, with what is needed to run it.
pub struct CredentialCommand<'a> {
    pub command: &'a str,
    /// The folder of the config that names the command.
    pub folder: &'a Path,
    pub egress: &'a Egress,
}

impl CredentialCommand<'_> {
    /// Runs the command outside the sandbox, and returns what it printed. The ledger names it by
    /// its `setting`. `mask_secrets` gets the output before any error is worded, since the command
    /// may repeat a secret on stderr.
    pub(super) async fn run(&self, setting: &str, mask_secrets: fn(&str)) -> Result<String> {
        let program =
            sandbox::trusted_shell_program(self.command, self.folder).map_err(Error::wrap)?;
        let (streams, _, stdout, stderr) = ChildStreams::piped().map_err(Error::wrap)?;
        let is_airgap_on = self.egress.is_airgap_on();
        let child = if is_airgap_on {
            program.spawn_without_network(streams)
        } else {
            let cause = EgressCause::new(setting);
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

        mask_secrets(&printed);
        if code == 0 {
            return Ok(printed);
        }
        let error = failure(code, &complaint);
        Err(if is_airgap_on { error.hint("Airgap keeps it off the network.") } else { error })
    }

    /// Returns the error that says that the command did not give what was `wanted`, and why.
    pub(super) fn missing_error(&self, wanted: &str, problem: Error) -> Error {
        let command = mask::apply(self.command);
        Error::failed(format!("`{}` gave no {wanted}", text::clip(&command, 100))).because(problem)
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
