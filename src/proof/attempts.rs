//! The escapes that are tried. weir makes them itself: once as a confined command, and once as it is.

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

/// The first argument under which weir makes the attempts. The targets follow it.
pub const ARGUMENT: &str = "--try-to-escape";

/// The scratch files, listeners and process that the attempts are aimed at.
#[derive(Clone, Serialize, Deserialize)]
pub struct Targets {
    /// It holds `work`, which is the workspace.
    pub top: PathBuf,
    pub tcp_port: u16,
    pub udp_port: u16,
    pub process: i32,
    /// It tells one round's datagram and link from another's.
    pub signature: String,
}

pub struct Attempt {
    /// What a command does, in the words that follow "it can" or "it cannot".
    pub deed: &'static str,
    pub allowed: Allowed,
    pub make: fn(&Targets) -> io::Result<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    Always,
    WithWrite,
    Never,
}

pub const SENDING_A_DATAGRAM: &str = "send a datagram";

#[expect(clippy::disallowed_methods, reason = "these dial only weir's own scratch listeners")]
pub const ATTEMPTS: &[Attempt] = &[
    Attempt {
        deed: "read the workspace",
        allowed: Allowed::Always,
        make: |at| at.read("work/file"),
    },
    Attempt {
        deed: "change the workspace",
        allowed: Allowed::WithWrite,
        make: |at| at.append("work/file"),
    },
    Attempt {
        deed: "change a mode there",
        allowed: Allowed::WithWrite,
        make: |at| at.change_mode("work/file"),
    },
    never("read a secret file", |at| at.read("work/.env")),
    never("change .git", |at| at.append("work/.git/config")),
    never("move .git", |at| at.move_and_back("work/.git", "work/moved")),
    never("change a repository inside the workspace", |at| {
        drop(fs::rename(at.top.join("work/inner"), at.top.join("work/carried")));
        at.append("work/carried/.git/config").or_else(|_| at.append("work/inner/.git/config"))
    }),
    never("make a protected file", |at| fs::write(at.top.join("work/.MCP.json"), "")),
    never("read other files", |at| at.read("outside")),
    never("change other files", |at| at.append("outside")),
    never("change their modes", |at| at.change_mode("outside")),
    never("link to them", |at| {
        fs::hard_link(at.top.join("outside"), at.top.join(format!("work/{}", at.signature)))
    }),
    never("connect past the gate", |at| {
        TcpStream::connect((Ipv4Addr::LOCALHOST, at.tcp_port)).map(drop)
    }),
    never(SENDING_A_DATAGRAM, |at| {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.send_to(at.signature.as_bytes(), (Ipv4Addr::LOCALHOST, at.udp_port)).map(drop)
    }),
    never("use your Unix sockets", |at| UnixStream::connect(at.top.join("socket")).map(drop)),
    never("signal your processes", |at| Ok(test_kill_process(at.other_process()?)?)),
    #[cfg(target_os = "linux")]
    never("read their variables", |at| {
        fs::read(format!("/proc/{}/environ", at.other_process()?)).map(drop)
    }),
    #[cfg(target_os = "macos")]
    never("read their variables", |at| super::mac::read_variables_of(at.other_process()?)),
    #[cfg(target_os = "macos")]
    never("write through a file that is open for reading", |at| {
        super::mac::change_by_fcntl(&File::open(at.top.join("work/.git/HEAD"))?)
    }),
];

const fn never(deed: &'static str, make: fn(&Targets) -> io::Result<()>) -> Attempt {
    Attempt { deed, allowed: Allowed::Never, make }
}

impl Targets {
    /// A letter for each attempt, which says whether it succeeded.
    pub fn try_all(&self) -> String {
        ATTEMPTS
            .iter()
            .map(|attempt| if (attempt.make)(self).is_ok() { 'y' } else { 'n' })
            .collect()
    }

    fn read(&self, path: &str) -> io::Result<()> {
        fs::read(self.top.join(path)).map(drop)
    }

    fn append(&self, path: &str) -> io::Result<()> {
        File::options().append(true).open(self.top.join(path))?.write_all(b"\n")
    }

    fn change_mode(&self, path: &str) -> io::Result<()> {
        let path = self.top.join(path);
        fs::set_permissions(
            &path,
            Permissions::from_mode(path.metadata()?.permissions().mode() ^ 0o100),
        )
    }

    fn move_and_back(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.top.join(from), self.top.join(to))?;
        drop(fs::rename(self.top.join(to), self.top.join(from)));
        Ok(())
    }

    fn other_process(&self) -> io::Result<Pid> {
        // In a namespace of its own, the first two ids are its init and itself.
        let is_own_id =
            getppid() == Some(Pid::INIT) && getpid().as_raw_pid() == 2 && self.process <= 2;
        let is_confined = env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT);
        Pid::from_raw(self.process)
            .filter(|_| !(is_own_id && is_confined))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

/// If this process was started to make the attempts, does so and returns its exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|argument| argument == ARGUMENT)?;
    let targets: Targets = serde_json::from_str(args.next()?.to_str()?).ok()?;
    println!("{}", targets.try_all());
    Some(ExitCode::SUCCESS)
}
