//! Gives a command a pseudo-terminal of its own. No command is ever given the user's terminal.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
};

use rustix::{
    fs::{Mode, OFlags},
    pty,
    termios::{self, InputModes, LocalModes, OptionalActions, Winsize},
};
use tokio::net::unix::pipe;

use super::{ChildStreams, ProcessStreams};

/// The size of a terminal that only the model reads. It is tall so that no program stops to page.
const SIZE_FOR_MODEL: Winsize = Winsize { ws_row: 1000, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
/// The longest line that the kernel passes on while it collects input line by line.
const MAX_LINE_BYTES: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

/// Who types at a command's terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typist {
    Model,
    User,
}

/// weir's side of a command's terminal, through which it types.
pub struct Terminal {
    controller: pipe::Sender,
}

impl Terminal {
    /// Creates a terminal, and returns it with the streams of a process that is to run on it.
    pub fn open(typist: Typist) -> io::Result<(Self, ProcessStreams)> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
        let controller = OwnedFd::from(options.open("/dev/ptmx")?);
        pty::grantpt(&controller)?;
        pty::unlockpt(&controller)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(pty::ptsname(&controller, [])?, flags, Mode::empty())?;

        let mut modes = termios::tcgetattr(&device)?;
        modes.input_modes.insert(InputModes::IUTF8);
        // The model knows what it has typed, and would pay for the echo.
        modes.local_modes.set(LocalModes::ECHO, typist == Typist::User);
        termios::tcsetattr(&device, OptionalActions::Now, &modes)?;
        termios::tcsetwinsize(&device, SIZE_FOR_MODEL)?;

        let output = pipe::Receiver::from_owned_fd_unchecked(controller.try_clone()?)?;
        let terminal = Self::from_controller(controller)?;
        if typist == Typist::User {
            terminal.copy_users_size();
        }
        let for_child = ChildStreams {
            stdin: Some(device.try_clone()?),
            stdout: device.try_clone()?,
            stderr: device,
        };
        Ok((terminal, ProcessStreams { for_child, output }))
    }

    /// Wraps a descriptor that [`Self::into_controller`] returned.
    pub fn from_controller(controller: OwnedFd) -> io::Result<Self> {
        Ok(Self { controller: pipe::Sender::from_owned_fd_unchecked(controller)? })
    }

    /// Returns the descriptor of weir's side.
    pub fn into_controller(self) -> io::Result<OwnedFd> {
        self.controller.into_nonblocking_fd()
    }

    /// Makes the terminal as large as the user's, if that has a size.
    pub fn copy_users_size(&self) {
        if let Ok(size) = termios::tcgetwinsize(io::stdout()) {
            let _ = termios::tcsetwinsize(&self.controller, size);
        }
    }

    /// Returns the length after which the kernel would now drop the rest of a line, if there is
    /// one.
    pub fn max_line_bytes(&self) -> Option<usize> {
        let modes = termios::tcgetattr(&self.controller).ok()?;
        modes.local_modes.contains(LocalModes::ICANON).then_some(MAX_LINE_BYTES)
    }

    /// Types `keys`, which waits while the program is not reading. If this is cancelled, `keys` is
    /// what remains to be typed.
    pub async fn type_keys(&self, keys: &mut &[u8]) -> io::Result<()> {
        while !keys.is_empty() {
            self.controller.writable().await?;
            match self.controller.try_write(keys) {
                Ok(count) => *keys = &keys[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Whether this helper process is starting a command that has a terminal.
pub(super) fn is_given() -> bool {
    io::stdin().is_terminal()
}

/// Starts a new session, which the command's terminal controls if it has one, so that Ctrl+C and
/// `/dev/tty` work. Call it in the child between fork and exec.
pub(super) fn start_session() -> io::Result<()> {
    rustix::process::setsid()?;
    let stdin = rustix::stdio::stdin();
    if stdin.is_terminal() {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    Ok(())
}
