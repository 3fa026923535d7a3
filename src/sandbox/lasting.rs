//! Lets a command, and whatever it starts, go on after weir has exited.
//!
//! Its keeper has to leave it alone, and something has to go on reading its output, since a process
//! that writes to a pipe with no reader is killed. That is the job of the drain, a second copy of weir.

use std::{
    env,
    io::{self, PipeWriter},
    os::fd::{AsRawFd, BorrowedFd},
    process::ExitCode,
};

use rustix::io::Errno;
use tokio::process::Command;

use super::keeper;

/// The `argv[0]` that makes weir run as a drain. Its stdin is its lifeline, and its stdout is the
/// stream to read.
const NAME: &str = "weir-drain";

/// How long a child process and the processes that it starts may live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProcessLifetime {
    /// They all end when the child does, or when weir does.
    Bounded,
    /// They go on unless weir stops the child while it runs.
    Lasting,
}

/// Starts a drain for `output`. It begins to read once the returned pipe is closed, and exits when
/// nothing can write to `output` any more.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
pub(super) fn start_drain(output: BorrowedFd<'_>) -> io::Result<PipeWriter> {
    let (drains_end, lifeline) = io::pipe()?;
    let mut command = Command::new(keeper::executable()?);
    command.arg0(NAME).env_clear().current_dir("/");
    command.stdin(drains_end).stdout(output.try_clone_to_owned()?);
    // A program that waits for weir's stderr to close must not wait for the drain too.
    command.stderr(std::process::Stdio::null());
    // SAFETY: between fork and exec this makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command.spawn()?;
    Ok(lifeline)
}

/// Runs the drain if this process was started as one.
pub(super) fn run_drain_if_asked() -> Option<ExitCode> {
    env::args_os().next().filter(|name| name == NAME)?;
    drop(io::copy(&mut io::stdin(), &mut io::sink()));
    let output = rustix::stdio::stdout();
    let mut buffer = [0; 8192];
    loop {
        match rustix::io::read(output, &mut buffer) {
            Ok(1..) | Err(Errno::INTR) => {}
            // weir may still have the stream, and needs it to stay non-blocking.
            Err(Errno::AGAIN) => wait_until_readable(output),
            Ok(0) | Err(_) => return Some(ExitCode::SUCCESS),
        }
    }
}

fn wait_until_readable(stream: BorrowedFd<'_>) {
    let mut wanted = libc::pollfd { fd: stream.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, which outlives the call.
    unsafe { libc::poll(&raw mut wanted, 1, -1) };
}
