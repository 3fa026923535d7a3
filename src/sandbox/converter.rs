//! Runs weir's own binary to convert a file, so that a crash or a hang in the conversion cannot
//! affect weir.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Command, Stdio},
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use tokio_util::sync::CancellationToken;

/// How often a reader that waits for output checks whether to give up.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// A helper process that has a file as its input, and whose output is read from this value.
///
/// Reading fails with `TimedOut` after the deadline or a cancellation. Dropping it kills the process.
pub struct Converter {
    process: Child,
    output: ChildStdout,
    deadline: Instant,
    cancel: CancellationToken,
}

impl Converter {
    /// Starts the helper that `name` chooses, with one argument and no environment.
    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub fn start(
        name: &str,
        argument: &str,
        input: File,
        deadline: Instant,
        cancel: CancellationToken,
    ) -> io::Result<Self> {
        let mut command = Command::new(super::keeper::executable()?);
        command.arg0(name).arg(argument).env_clear().current_dir("/").process_group(0);
        let mut process =
            command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = process.stdout.take().expect("its output is piped");
        Ok(Self { process, output, deadline, cancel })
    }
}

impl Read for Converter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while Instant::now() < self.deadline && !self.cancel.is_cancelled() {
            match poll(&mut [PollFd::new(&self.output, PollFlags::IN)], Some(&CHECK_INTERVAL)) {
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) => return self.output.read(buffer),
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Drop for Converter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
