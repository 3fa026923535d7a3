//! A shell command, with nothing to hang on.

use std::{
    env, io,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    task::JoinHandle,
};

use super::{Child, Program, Streams, find_program};
use crate::{sync::Locked, text::HeadAndTail};

/// No editor, pager, password prompt or colour, and messages that weir and the model can read.
const UNATTENDED: [(&str, &str); 9] = [
    ("GIT_EDITOR", "true"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_PAGER", "cat"),
    ("PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("LANGUAGE", "en"),
];

/// Where orphans cannot be found, one may hold the pipe open after the shell is gone.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

const LONGEST_TRIAL: Duration = Duration::from_secs(10);

/// It has weir's environment, less the `withheld` variables.
pub fn shell(command: &str, cwd: &Path, withheld: &[String]) -> io::Result<Program> {
    let is_replaced = |name: &std::ffi::OsString| {
        withheld
            .iter()
            .map(String::as_str)
            .chain(UNATTENDED.map(|(name, _)| name))
            .any(|other| name == other)
    };
    let env = env::vars_os()
        .filter(|(name, _)| !is_replaced(name))
        .chain(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
    // Some builds of bash read the user's startup files when stdin looks like a connection.
    let args = ["--norc", "-c", "--", command, "bash"].map(Into::into).into();
    Ok(Program { command: find_program("bash")?.into(), args, env: env.collect(), cwd: cwd.into() })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    TimedOut,
    Interrupted,
}

/// A process whose output is not read blocks when the pipe is full.
pub async fn drain(mut pipe: pipe::Receiver, kept: Arc<Mutex<HeadAndTail>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        kept.locked().push(&buffer[..count]);
    }
}

/// A command whose output is being collected.
pub struct Running {
    child: Child,
    output: Arc<Mutex<HeadAndTail>>,
    collector: JoinHandle<()>,
}

impl Running {
    pub fn start(
        input: Option<String>,
        output_limit: usize,
        spawn: impl FnOnce(Streams) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let (mut streams, reader) = Streams::collecting()?;
        if let Some(input) = input {
            let (mut writer, stdin) = pipe::pipe()?;
            streams.stdin = Some(stdin.into_blocking_fd()?);
            // A command need not read it.
            tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
        }
        let child = spawn(streams)?;
        let output = Arc::new(Mutex::new(HeadAndTail::new(output_limit)));
        let collector = tokio::spawn(drain(reader, output.clone()));
        Ok(Self { child, output, collector })
    }

    /// Waits until it exits or `stop` says how it ends instead, and then until all of it is gone.
    pub async fn finish(&mut self, stop: impl Future<Output = End>) -> io::Result<End> {
        let end = tokio::select! {
            code = self.child.wait() => code.map(End::Exited),
            end = stop => Ok(end),
        };
        self.child.end().await;
        if tokio::time::timeout(LAST_OUTPUT, &mut self.collector).await.is_err() {
            self.collector.abort();
        }
        end
    }

    /// Waits for a command with which weir tries the sandbox.
    pub async fn finish_trial(&mut self) -> io::Result<End> {
        let late = async {
            tokio::time::sleep(LONGEST_TRIAL).await;
            End::TimedOut
        };
        self.finish(late).await
    }

    /// The first thing that a failed trial has said, which is the cause.
    pub fn complaint(&self) -> String {
        self.output().lines().next().unwrap_or("a command in it does not end well").into()
    }

    pub fn shared_output(&self) -> Arc<Mutex<HeadAndTail>> {
        self.output.clone()
    }

    pub fn output(&self) -> String {
        self.output.locked().text()
    }
}
