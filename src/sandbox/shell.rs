//! Runs a shell command that cannot wait for a terminal, and collects its output.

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

use super::{Child, ChildStreams, Program, environment, find_program};
use crate::{sync::Locked, text::HeadAndTail};

/// Variables that turn off editors, pagers, password prompts and colour, and ask for messages in
/// English.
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

/// How long to wait for output after the shell is gone. Where orphans cannot be found, one may keep
/// the pipe open.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a program that runs `command` in bash, with weir's environment except the `withheld`
/// variables.
pub fn shell_program(command: &str, cwd: &Path, withheld: &[String]) -> io::Result<Program> {
    let mut env = Vec::from_iter(env::vars_os());
    env.retain(|(name, _)| !withheld.iter().any(|other| name == other.as_str()));
    for (name, value) in UNATTENDED {
        environment::set(&mut env, name, value);
    }
    // Some builds of bash read the user's startup files when stdin looks like a connection.
    let args = ["--norc", "-c", "--", command, "bash"].map(Into::into).into();
    Ok(Program { command: find_program("bash")?.into(), args, env, cwd: cwd.into() })
}

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessOutcome {
    Exited(i32),
    TimedOut,
    Interrupted,
}

/// Reads `pipe` into `output` until it closes. A process whose output is not read blocks once the
/// pipe is full.
pub async fn collect_output(mut pipe: pipe::Receiver, output: Arc<Mutex<HeadAndTail>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        output.locked().push(&buffer[..count]);
    }
}

/// A running process whose stdout and stderr are being collected.
pub struct RunningProcess {
    child: Child,
    output: Arc<Mutex<HeadAndTail>>,
    collector: JoinHandle<()>,
}

impl RunningProcess {
    /// Starts a process with `spawn`, and writes `input` to its stdin. Of its output,
    /// `output_limit` bytes are kept, half from each end.
    pub fn start(
        input: Option<String>,
        output_limit: usize,
        spawn: impl FnOnce(ChildStreams) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let (mut streams, reader) = ChildStreams::with_merged_output()?;
        if let Some(input) = input {
            let (mut writer, stdin) = pipe::pipe()?;
            streams.stdin = Some(stdin.into_blocking_fd()?);
            // A command need not read it.
            tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
        }
        let child = spawn(streams)?;
        let output = Arc::new(Mutex::new(HeadAndTail::new(output_limit)));
        let collector = tokio::spawn(collect_output(reader, output.clone()));
        Ok(Self { child, output, collector })
    }

    /// Waits until the process exits or `stop` completes, and then kills whatever is left of it.
    pub async fn finish(
        &mut self,
        stop: impl Future<Output = ProcessOutcome>,
    ) -> io::Result<ProcessOutcome> {
        let end = tokio::select! {
            code = self.child.wait() => code.map(ProcessOutcome::Exited),
            end = stop => Ok(end),
        };
        self.child.stop().await;
        if tokio::time::timeout(LAST_OUTPUT_TIMEOUT, &mut self.collector).await.is_err() {
            self.collector.abort();
        }
        end
    }

    /// Waits, with a time limit, for a command that tests the sandbox.
    pub async fn finish_self_test(&mut self) -> io::Result<ProcessOutcome> {
        let timeout = async {
            tokio::time::sleep(SELF_TEST_TIMEOUT).await;
            ProcessOutcome::TimedOut
        };
        self.finish(timeout).await
    }

    /// Returns the first line that a failed self-test printed, which gives the cause.
    pub fn failure_reason(&self) -> String {
        self.output().lines().next().unwrap_or("a test command failed in the sandbox").into()
    }

    /// Returns the buffer that the output is being collected in.
    pub fn shared_output(&self) -> Arc<Mutex<HeadAndTail>> {
        self.output.clone()
    }

    /// Returns the output so far.
    pub fn output(&self) -> String {
        self.output.locked().text()
    }
}
