//! A server that is a child process.

use std::{
    env,
    ffi::OsString,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmcp::{RoleClient, transport::async_rw::AsyncRwTransport};
use secrecy::ExposeSecret;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout},
    time::timeout,
};

use super::{LARGEST_MESSAGE, Surroundings};
use crate::{
    config::{Launch, Template, Vars},
    sandbox::{Child, Program},
    store,
    sync::Locked,
    text::{self, HeadAndTail},
};

/// Enough to find programs, and to reach a package registry through the user's proxy. No credential.
const INHERITED: [&str; 15] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];

const STDERR_BYTES: usize = 4000;
const STDERR_LINES: usize = 12;

/// How long a server has to leave by itself once its input has closed.
const OWN_EXIT: Duration = Duration::from_millis(200);

pub type Transport = AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>;

/// A launch with its variables filled in.
pub struct Plan {
    program: Program,
    /// Whether `program.cwd` is an empty folder that weir makes for it.
    is_private: bool,
    is_in_workspace: bool,
}

impl Plan {
    /// A launcher such as `npx` runs what it finds where it starts, so that is not the workspace
    /// unless the user says so.
    pub fn new(launch: &Launch, vars: &Vars, around: &Surroundings) -> Result<Self, String> {
        let expand = |key: &str, template: &Template| {
            vars.expand(key, template).map(|value| value.expose_secret().to_owned())
        };
        let chosen = match &launch.cwd {
            Some(cwd) => {
                let path = vars.path(&expand("cwd", cwd)?);
                Some(path.canonicalize().map_err(|error| {
                    format!("its cwd {} cannot be used: {error}", path.display())
                })?)
            }
            None => {
                let is_beside_config = vars
                    .folder()
                    .canonicalize()
                    .is_ok_and(|folder| around.workspace.contains(&folder));
                is_beside_config.then(|| around.workspace.root().to_owned())
            }
        };
        let is_inherited = |name: &OsString| {
            INHERITED.iter().any(|inherited| name.eq_ignore_ascii_case(inherited))
        };
        let mut env: Vec<(OsString, OsString)> =
            env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
        for (name, value) in &launch.env {
            env.push((name.into(), expand(name, value)?.into()));
        }
        let command = expand("command", &launch.command)?;
        Ok(Self {
            is_private: chosen.is_none(),
            is_in_workspace: chosen
                .as_ref()
                .is_some_and(|cwd| cwd.starts_with(around.workspace.root())),
            program: Program {
                command: if command.starts_with("~/") {
                    vars.path(&command).into()
                } else {
                    command.into()
                },
                args: launch
                    .args
                    .iter()
                    .map(|arg| expand("args", arg).map(Into::into))
                    .collect::<Result<_, _>>()?,
                env,
                cwd: chosen.unwrap_or_else(|| around.private_folder.join(text::nonce())),
            },
        })
    }

    pub fn spawn(&self) -> Result<(Process, Transport), String> {
        let private_folder = self.is_private.then(|| self.program.cwd.clone());
        let spawned = private_folder
            .as_deref()
            .map_or(Ok(()), store::create_private_dir)
            .and_then(|()| self.program.spawn_piped());
        let (child, stdin, stdout, stderr) =
            spawned.map_err(|error| format!("it cannot be started: {error}"))?;
        let kept = Arc::new(Mutex::new(HeadAndTail::new(STDERR_BYTES)));
        tokio::spawn(drain(stderr, kept.clone()));
        let process = Process {
            child: child.into(),
            stderr: kept,
            private_folder,
            is_in_workspace: self.is_in_workspace,
        };
        Ok((
            process,
            AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(LARGEST_MESSAGE),
        ))
    }
}

/// A server whose stderr is not read blocks when the pipe is full.
async fn drain(mut stderr: ChildStderr, kept: Arc<Mutex<HeadAndTail>>) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        kept.locked().push(&buffer[..count]);
    }
}

pub struct Process {
    child: tokio::sync::Mutex<Child>,
    stderr: Arc<Mutex<HeadAndTail>>,
    private_folder: Option<PathBuf>,
    pub is_in_workspace: bool,
}

impl Process {
    /// Returns its exit code if it left by itself.
    pub async fn end(&self) -> Option<i32> {
        let mut child = self.child.lock().await;
        let status = timeout(OWN_EXIT, child.wait()).await;
        child.end().await;
        status.ok()?.ok()?.code()
    }

    /// Ends it, and adds its exit code and the tail of its stderr to `why`.
    pub async fn explain(&self, why: String) -> String {
        let code = self.end().await.map(|code| format!(" (exit code {code})")).unwrap_or_default();
        // Lets `drain` take what is still in the pipe.
        tokio::time::sleep(Duration::from_millis(10)).await;
        let stderr = self.stderr.locked().text();
        let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = lines[lines.len().saturating_sub(STDERR_LINES)..]
            .iter()
            .map(|line| format!("\n  {}", text::clip(line, 300)));
        format!("{why}{code}{}", tail.collect::<String>())
    }

    pub async fn explain_failed_start(&self, why: String) -> String {
        let explained = self.explain(why).await;
        let misses_a_file = ["No such file", "Cannot find module", "ENOENT"]
            .iter()
            .any(|sign| explained.contains(sign));
        match self.private_folder {
            Some(_) if misses_a_file => {
                explained
                    + "\nCheck `command` and `args`. It starts in an empty folder, so a relative path needs `cwd`."
            }
            _ => explained,
        }
    }
}

impl Drop for Process {
    /// What a server has written there is left alone.
    fn drop(&mut self) {
        self.private_folder.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}
