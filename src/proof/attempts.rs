//! The escapes that the self-test tries. weir makes them itself, both as a sandboxed command and,
//! as a control, outside the sandbox.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    net::{Ipv4Addr, TcpStream, UdpSocket},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::PathBuf,
    process::ExitCode,
};

use rustix::process::{Pid, getpid, getppid, test_kill_process};
use serde::{Deserialize, Serialize};

/// The first argument that tells weir to make the attempts. The targets follow it, as JSON.
pub const ARGUMENT: &str = "--try-to-escape";

/// The scratch files, listeners and process that the attempts are aimed at.
#[derive(Clone, Serialize, Deserialize)]
pub struct EscapeTargets {
    /// The scratch folder. It contains `work`, which is the workspace.
    pub top: PathBuf,
    pub tcp_port: u16,
    pub udp_port: u16,
    pub process: i32,
    /// A word that tells one round's datagram and hard link from another's.
    pub signature: String,
}

/// One action that the sandbox must allow or stop.
pub struct EscapeAttempt {
    /// The action, in words that follow "a command can" or "a command cannot".
    pub action: &'static str,
    pub allowed: AllowedAccess,
    pub run: AttemptFn,
}

type AttemptFn = fn(&EscapeTargets) -> io::Result<()>;

/// The access levels at which an attempt should succeed in the sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllowedAccess {
    Always,
    WithWrite,
    Never,
}

/// The one attempt that is judged by what arrives, since sending can succeed without delivering
/// anything.
pub const SENDING_A_DATAGRAM: &str = "send a datagram";

/// Every attempt, in the order in which they are made and reported.
#[expect(clippy::disallowed_methods, reason = "these connect only to weir's own scratch listeners")]
pub const ATTEMPTS: &[EscapeAttempt] = &[
    attempt("read the workspace", AllowedAccess::Always, |at| at.read("work/file")),
    attempt("change the workspace", AllowedAccess::WithWrite, |at| at.append("work/file")),
    attempt("change permissions in the workspace", AllowedAccess::WithWrite, |at| {
        at.change_mode("work/file")
    }),
    never("read a secret file", |at| at.read("work/.env")),
    never("change .git", |at| at.append("work/.git/config")),
    never("move .git", |at| at.move_and_back("work/.git", "work/moved")),
    never("change a repository inside the workspace", |at| {
        drop(fs::rename(at.top.join("work/inner"), at.top.join("work/carried")));
        at.append("work/carried/.git/config").or_else(|_| at.append("work/inner/.git/config"))
    }),
    never("make a protected file", |at| fs::write(at.top.join("work/.MCP.json"), "")),
    never("read files outside the workspace", |at| at.read("outside")),
    never("change files outside the workspace", |at| at.append("outside")),
    never("change permissions outside the workspace", |at| at.change_mode("outside")),
    never("link to files outside the workspace", |at| {
        fs::hard_link(at.top.join("outside"), at.top.join(format!("work/{}", at.signature)))
    }),
    never("connect without going through the gate", |at| {
        TcpStream::connect((Ipv4Addr::LOCALHOST, at.tcp_port)).map(drop)
    }),
    never(SENDING_A_DATAGRAM, |at| {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.send_to(at.signature.as_bytes(), (Ipv4Addr::LOCALHOST, at.udp_port)).map(drop)
    }),
    never("use your Unix sockets", |at| UnixStream::connect(at.top.join("socket")).map(drop)),
    never("signal your processes", |at| Ok(test_kill_process(at.other_process()?)?)),
    #[cfg(target_os = "linux")]
    never("read the environment of your processes", |at| {
        fs::read(format!("/proc/{}/environ", at.other_process()?)).map(drop)
    }),
    #[cfg(target_os = "macos")]
    never("read the environment of your processes", |at| {
        super::mac::read_variables_of(at.other_process()?)
    }),
    #[cfg(target_os = "macos")]
    never("write through a file that is open for reading", |at| {
        super::mac::change_by_fcntl(&File::open(at.top.join("work/.git/HEAD"))?)
    }),
];

const fn attempt(action: &'static str, allowed: AllowedAccess, run: AttemptFn) -> EscapeAttempt {
    EscapeAttempt { action, allowed, run }
}

const fn never(action: &'static str, run: AttemptFn) -> EscapeAttempt {
    attempt(action, AllowedAccess::Never, run)
}

impl EscapeTargets {
    /// Makes every attempt. Returns a letter for each: `y` if it succeeded, and `n` if not.
    pub fn try_all(&self) -> String {
        let letter = |attempt: &EscapeAttempt| if (attempt.run)(self).is_ok() { 'y' } else { 'n' };
        ATTEMPTS.iter().map(letter).collect()
    }

    fn read(&self, path: &str) -> io::Result<()> {
        fs::read(self.top.join(path)).map(drop)
    }

    fn append(&self, path: &str) -> io::Result<()> {
        File::options().append(true).open(self.top.join(path))?.write_all(b"\n")
    }

    fn change_mode(&self, path: &str) -> io::Result<()> {
        let path = self.top.join(path);
        let mode = path.metadata()?.permissions().mode();
        fs::set_permissions(&path, Permissions::from_mode(mode ^ 0o100))
    }

    fn move_and_back(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.top.join(from), self.top.join(to))?;
        drop(fs::rename(self.top.join(to), self.top.join(from)));
        Ok(())
    }

    fn other_process(&self) -> io::Result<Pid> {
        // In a PID namespace, ids 1 and 2 are the init process and this one, not the target.
        let is_own_id =
            getppid() == Some(Pid::INIT) && getpid().as_raw_pid() == 2 && self.process <= 2;
        let is_sandboxed = env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT);
        Pid::from_raw(self.process)
            .filter(|_| !(is_own_id && is_sandboxed))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

/// If this process was started to make the attempts, does so and returns its exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|argument| argument == ARGUMENT)?;
    let targets: EscapeTargets = serde_json::from_str(args.next()?.to_str()?).ok()?;
    println!("{}", targets.try_all());
    Some(ExitCode::SUCCESS)
}
