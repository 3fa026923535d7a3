//! A running stdio server, and what it has said on stderr.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{net::unix::pipe, time::timeout};

use crate::{
    error::Error,
    sandbox::{Child, Sandbox, drain},
    sync::Locked,
    text::{self, HeadAndTail},
};

const STDERR_BYTES: usize = 4000;
const STDERR_LINES: usize = 12;

/// How long a server has to leave by itself once its input has closed.
const OWN_EXIT: Duration = Duration::from_millis(200);

pub struct Process {
    child: tokio::sync::Mutex<Child>,
    stderr: Arc<Mutex<HeadAndTail>>,
    private_folder: Option<PathBuf>,
    sandbox: Option<Arc<Sandbox>>,
    pub is_tracked: bool,
}

impl Process {
    pub fn new(
        child: Child,
        stderr: pipe::Receiver,
        private_folder: Option<PathBuf>,
        sandbox: Option<Arc<Sandbox>>,
        is_tracked: bool,
    ) -> Self {
        let kept = Arc::new(Mutex::new(HeadAndTail::new(STDERR_BYTES)));
        tokio::spawn(drain(stderr, kept.clone()));
        Self { child: child.into(), stderr: kept, private_folder, sandbox, is_tracked }
    }

    /// Returns its exit code if it left by itself.
    pub async fn end(&self) -> Option<i32> {
        let mut child = self.child.lock().await;
        let status = timeout(OWN_EXIT, child.wait()).await;
        child.end().await;
        status.ok()?.ok()
    }

    /// Ends it, and adds its exit code and the tail of its stderr to `why`.
    pub async fn explain(&self, why: Error) -> Error {
        let code = self
            .end()
            .await
            .filter(|&code| code != 0)
            .map(|code| format!(" (exit code {code})"))
            .unwrap_or_default();
        // Lets `drain` take what is still in the pipe.
        tokio::time::sleep(Duration::from_millis(10)).await;
        let stderr = self.stderr.locked().text();
        let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = lines[lines.len().saturating_sub(STDERR_LINES)..]
            .iter()
            .map(|line| format!("\n  {}", text::clip(line, 300)));
        Error::failed(format!("{why}{code}{}", tail.collect::<String>())).restating(why)
    }

    pub async fn explain_failed_start(&self, why: Error) -> Error {
        let explained = self.explain(why).await;
        let said = explained.to_string();
        let misses_a_file =
            ["No such file", "Cannot find module", "ENOENT"].iter().any(|sign| said.contains(sign));
        let program =
            said.split_once("cannot run ").and_then(|(_, rest)| rest.split_once(": No such file"));
        if let Some((program, _)) =
            program.filter(|(name, _)| self.sandbox.is_none() && !name.contains('/'))
        {
            return explained.hint(format!(
"{program} is not on the PATH, or only in a folder that weir can change. Install it, or give its whole path as `command`."
));
        }
        let hint = match self.private_folder {
            _ if misses_a_file && self.sandbox.is_some() => {
                "It is confined, and sees only the system, your toolchains and its `sandbox.read`."
            }
            Some(_) if misses_a_file => {
                "Check `command` and `args`. It starts in an empty folder, so a relative path needs `cwd`."
            }
            _ => return explained,
        };
        explained.hint(hint)
    }
}

impl Drop for Process {
    /// What a server has written there is left alone.
    fn drop(&mut self) {
        if let Some(folder) = &self.private_folder {
            drop(fs::remove_dir(folder));
        }
    }
}
