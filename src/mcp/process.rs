//! A running stdio server, and what it has written to stderr.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{net::unix::pipe, time::timeout};

use crate::{
    error::Error,
    sandbox::{Child, Sandbox, collect_output},
    sync::Locked,
    text::{self, HeadAndTail},
};

const STDERR_BYTES: usize = 4000;
const STDERR_LINES: usize = 12;

/// How long a server has to exit by itself after its input has closed.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(200);

/// The process of a stdio server.
pub struct ServerProcess {
    child: tokio::sync::Mutex<Child>,
    stderr: Arc<Mutex<HeadAndTail>>,
    private_folder: Option<PathBuf>,
    sandbox: Option<Arc<Sandbox>>,
    /// Whether weir sees, or prevents, all of its connections.
    pub is_tracked: bool,
}

impl ServerProcess {
    /// Takes ownership of a started process, and begins to collect its stderr.
    pub fn new(
        child: Child,
        stderr: pipe::Receiver,
        private_folder: Option<PathBuf>,
        sandbox: Option<Arc<Sandbox>>,
        is_tracked: bool,
    ) -> Self {
        let kept = Arc::new(Mutex::new(HeadAndTail::new(STDERR_BYTES)));
        tokio::spawn(collect_output(stderr, kept.clone()));
        Self { child: child.into(), stderr: kept, private_folder, sandbox, is_tracked }
    }

    /// Stops the process. Returns its exit code if it exited by itself.
    pub async fn stop(&self) -> Option<i32> {
        let mut child = self.child.lock().await;
        let status = timeout(EXIT_GRACE_PERIOD, child.wait()).await;
        child.stop().await;
        status.ok()?.ok()
    }

    /// Stops the process, and adds its exit code and the end of its stderr to `why`.
    pub async fn stop_and_explain(&self, why: Error) -> Error {
        let code = self.stop().await.filter(|&code| code != 0);
        let code = code.map(|code| format!(" (exit code {code})")).unwrap_or_default();
        // Lets `drain` take what is still in the pipe.
        tokio::time::sleep(Duration::from_millis(10)).await;
        let stderr = self.stderr.locked().text();
        let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = &lines[lines.len().saturating_sub(STDERR_LINES)..];
        let tail = tail.iter().map(|line| format!("\n  {}", text::clip(line, 300)));
        Error::failed(format!("{why}{code}{}", tail.collect::<String>())).restating(why)
    }

    /// Does what [`Self::stop_and_explain`] does, and adds a hint if a program or file was not
    /// found.
    pub async fn explain_failed_start(&self, why: Error) -> Error {
        let explained = self.stop_and_explain(why).await;
        let message = explained.to_string();
        if let Some((_, rest)) = message.split_once("cannot run ")
            && let Some((program, _)) = rest.split_once(": No such file")
            && self.sandbox.is_none()
            && !program.contains('/')
        {
            return explained.hint(format!(
                "{program} is not on the PATH, or only in a folder that weir can change. \
                 Install it, or give its full path as `command`."
            ));
        }
        let signs = ["No such file", "Cannot find module", "ENOENT"];
        let lacks_a_file = signs.iter().any(|sign| message.contains(sign));
        let hint = if lacks_a_file && self.sandbox.is_some() {
            "It is sandboxed, and sees only the system, your toolchains and its `sandbox.read`."
        } else if lacks_a_file && self.private_folder.is_some() {
            "Check `command` and `args`. It starts in an empty folder, so a relative path needs `cwd`."
        } else {
            return explained;
        };
        explained.hint(hint)
    }
}

impl Drop for ServerProcess {
    /// Removes the private folder, unless the server has written something there.
    fn drop(&mut self) {
        if let Some(folder) = &self.private_folder {
            drop(fs::remove_dir(folder));
        }
    }
}
