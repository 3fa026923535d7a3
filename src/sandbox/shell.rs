//! Runs a shell command, and collects its output.

use std::{
    env, io,
    os::fd::AsFd,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    task::JoinHandle,
};

use super::{Child, ChildStreams, Program, find_program, lasting};
use crate::{
    sync::{Locked, sleep_while_awake},
    text::HeadAndTail,
};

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
pub const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a program that runs `command` in bash, with weir's environment except the `withheld`
/// variables, and with nothing that waits for a person.
pub fn shell_program(command: &str, cwd: &Path, withheld: &[String]) -> io::Result<Program> {
    let mut program = attended_shell_program(command, cwd, withheld)?;
    for (name, value) in UNATTENDED {
        program.set_variable(name, value);
    }
    Ok(program)
}

/// Does the same as [`shell_program`], but keeps the user's editor, pager, colours and language.
pub fn attended_shell_program(
    command: &str,
    cwd: &Path,
    withheld: &[String],
) -> io::Result<Program> {
    let mut env = Vec::from_iter(env::vars_os());
    env.retain(|(name, _)| !withheld.iter().any(|other| name == other.as_str()));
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

/// Something that receives a process's output as it is written.
pub trait OutputSink: Send + 'static {
    /// Takes the next bytes.
    fn receive(&mut self, bytes: &[u8]);

    /// Is called once, after the last bytes.
    fn close(&mut self) {}
}

impl OutputSink for HeadAndTail {
    fn receive(&mut self, bytes: &[u8]) {
        self.push(bytes);
    }
}

/// Reads `pipe` into `output` until it closes. A process whose output is not read blocks once the
/// pipe is full.
pub async fn collect_output(mut pipe: pipe::Receiver, output: Arc<Mutex<impl OutputSink>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        output.locked().receive(&buffer[..count]);
        // A flood of output must not keep the screen and the keys waiting.
        if count == buffer.len() {
            tokio::task::yield_now().await;
        }
    }
    output.locked().close();
}

/// The streams of a process that is about to start, and weir's end of its stdout and stderr. Those
/// two are one stream, so that their order is kept.
pub struct ProcessStreams {
    pub(super) for_child: ChildStreams,
    pub(super) output: pipe::Receiver,
}

impl ProcessStreams {
    /// Returns pipes for a process that gets `input` on its stdin, or nothing.
    pub fn pipes(input: Option<String>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut for_child =
            ChildStreams { stdin: None, stdout: writer.try_clone()?.into(), stderr: writer.into() };
        if let Some(input) = input {
            let (mut writer, stdin) = pipe::pipe()?;
            for_child.stdin = Some(stdin.into_blocking_fd()?);
            // A command need not read it.
            tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
        }
        Ok(Self { for_child, output: pipe::Receiver::from_owned_fd(reader.into())? })
    }

    /// Returns a second handle on the pipe that the process reads its input from, if it has one.
    pub fn copy_of_stdin(&self) -> io::Result<Option<std::os::fd::OwnedFd>> {
        self.for_child.stdin.as_ref().map(|stdin| stdin.try_clone()).transpose()
    }

    /// Gives stderr a pipe of its own. The task returns up to `limit` bytes of it once it closes.
    pub fn separate_stderr(&mut self, limit: usize) -> io::Result<JoinHandle<String>> {
        let (reader, writer) = io::pipe()?;
        self.for_child.stderr = writer.into();
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        Ok(tokio::spawn(async move {
            let text = Arc::new(Mutex::new(HeadAndTail::new(limit)));
            collect_output(reader, text.clone()).await;
            text.locked().text()
        }))
    }
}

/// A running process whose stdout and stderr are being collected in an `Output`.
pub struct RunningProcess<Output = HeadAndTail> {
    child: Child,
    output: Arc<Mutex<Output>>,
    collector: JoinHandle<()>,
    /// For a lasting process, the pipe whose closing makes its drain take over from `collector`.
    drain_lifeline: Option<io::PipeWriter>,
}

impl<Output: OutputSink> RunningProcess<Output> {
    /// Starts a process on `streams` with `spawn`, and collects what it writes in `output`.
    pub fn start_on(
        streams: ProcessStreams,
        output: Output,
        spawn: impl FnOnce(ChildStreams) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let child = spawn(streams.for_child)?;
        let output = Arc::new(Mutex::new(output));
        let collector = tokio::spawn(collect_output(streams.output, output.clone()));
        Ok(Self { child, output, collector, drain_lifeline: None })
    }

    /// Like [`Self::start_on`], for a lasting process. Its output is thrown away once weir no longer
    /// collects it.
    pub fn start_lasting(
        streams: ProcessStreams,
        output: Output,
        program: &Program,
    ) -> io::Result<Self> {
        let drain_lifeline = lasting::start_drain(streams.output.as_fd())?;
        let mut running =
            Self::start_on(streams, output, |streams| program.spawn_lasting(streams))?;
        running.drain_lifeline = Some(drain_lifeline);
        Ok(running)
    }

    /// Whether the process may go on after weir has exited.
    pub fn is_lasting(&self) -> bool {
        self.drain_lifeline.is_some()
    }

    /// Returns the buffer that the output is being collected in.
    pub fn shared_output(&self) -> Arc<Mutex<Output>> {
        self.output.clone()
    }

    /// Waits until the process exits, after which [`Self::finish`] says how. It is safe to cancel.
    pub async fn wait_for_exit(&mut self) {
        drop(self.child.wait().await);
    }

    /// Waits until the process exits or `stop` completes, and then kills whatever is left of it.
    pub async fn finish(
        &mut self,
        stop: impl Future<Output = ProcessOutcome>,
    ) -> io::Result<ProcessOutcome> {
        let end = tokio::select! {
            biased;
            code = self.child.wait() => code.map(ProcessOutcome::Exited),
            end = stop => Ok(end),
        };
        self.child.stop().await;
        if tokio::time::timeout(LAST_OUTPUT_TIMEOUT, &mut self.collector).await.is_err() {
            self.collector.abort();
        }
        end
    }
}

impl RunningProcess {
    /// Starts a process with `spawn`, and writes `input` to its stdin. Of its output,
    /// `output_limit` bytes are kept, half from each end.
    pub fn start(
        input: Option<String>,
        output_limit: usize,
        spawn: impl FnOnce(ChildStreams) -> io::Result<Child>,
    ) -> io::Result<Self> {
        Self::start_on(ProcessStreams::pipes(input)?, HeadAndTail::new(output_limit), spawn)
    }

    /// Waits, with a time limit, for a command that tests the sandbox.
    pub async fn finish_self_test(&mut self) -> io::Result<ProcessOutcome> {
        let timeout = async {
            sleep_while_awake(SELF_TEST_TIMEOUT).await;
            ProcessOutcome::TimedOut
        };
        self.finish(timeout).await
    }

    /// Returns the first line that a failed self-test printed, which gives the cause.
    pub fn failure_reason(&self) -> String {
        self.output().lines().next().unwrap_or("a test command failed in the sandbox").into()
    }

    /// Returns the output so far.
    pub fn output(&self) -> String {
        self.output.locked().text()
    }
}
