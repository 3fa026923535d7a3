//! The starter: the helper that forks a keeper for each command where there are no namespaces.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use super::{
    broker::filter::Filter,
    doing,
    helper::Helper,
    init::{close_from, report, take_streams},
    landlock,
    restriction::restrict_with_broker,
    seccomp, wire,
};
use crate::{
    sandbox::{Child, Program, Streams, keeper},
    sync::Locked,
};

/// The `argv[0]` under which weir is a starter.
pub const NAME: &str = "weir-starter";

#[derive(Serialize, Deserialize)]
pub struct UnenclosedPlan {
    pub program: Program,
    /// The command can start programs only in these folders.
    pub executable: Vec<OsString>,
    pub most_processes: u64,
}

/// The id of the new keeper, or why there is none.
type Reply = Result<u32, String>;

/// weir's end of the starter.
pub struct Starter(Mutex<Helper>);

impl Starter {
    pub fn start() -> io::Result<Self> {
        Ok(Self(Helper::start(NAME)?.into()))
    }

    /// Returns the command, and the id of its keeper.
    pub fn spawn(
        &self,
        plan: &UnenclosedPlan,
        streams: Streams,
        to_broker: UnixStream,
    ) -> io::Result<(Child, u32)> {
        let mut helper = self.0.locked();
        // Running commands do not depend on it, so a killed one is simply replaced.
        if !helper.is_running() {
            *helper = Helper::start(NAME)?;
        }
        let control = helper.send_command(plan, streams, Some(to_broker))?;
        let (reply, _) = doing("reach the sandbox", wire::receive::<Reply>(&helper.socket))?;
        Ok((Child::confined(control)?, reply.map_err(io::Error::other)?))
    }
}

/// The starter's own side. It returns when weir closes the socket.
pub fn serve(socket: &UnixStream) -> io::Result<()> {
    // Away from the terminal, whose Ctrl+C is weir's to act on.
    rustix::process::setsid()?;
    // Each command inherits it.
    let is_filtered = seccomp::with_usual_sockets(landlock::can_guard_sockets())
        .and_then(|filter| seccomp::apply(&filter));
    let filter = Filter::on_the_host(landlock::can_guard_signals());
    // SAFETY: this installs no code. The kernel now reaps each keeper.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        let (plan, descriptors) = wire::receive::<UnenclosedPlan>(socket)?;
        let reply: Reply = match &is_filtered {
            Ok(()) => {
                fork_keeper(socket, plan, descriptors, &filter).map_err(|error| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        };
        wire::send(socket, &reply, &[])?;
    }
}

fn fork_keeper(
    to_weir: &UnixStream,
    plan: UnenclosedPlan,
    descriptors: Vec<OwnedFd>,
    filter: &Filter,
) -> io::Result<u32> {
    let mut descriptors = descriptors.into_iter();
    let mut next_socket =
        || descriptors.next().map(UnixStream::from).ok_or(io::ErrorKind::UnexpectedEof);
    let control = next_socket()?;
    let to_broker = next_socket()?;
    // SAFETY: this process has one thread, which holds no lock.
    match unsafe { libc::fork() } {
        0 => {
            // SAFETY: this process never uses or drops it. Left open, it would hide the starter's end from weir.
            unsafe { libc::close(to_weir.as_raw_fd()) };
            let code = take_streams(descriptors)
                .and_then(|()| keep(plan, &control, to_broker, filter.clone()));
            close_from(0, &control);
            report(&control, code.map(i32::from));
            // SAFETY: leaves without running what the starter registered for its own exit.
            unsafe { libc::_exit(0) }
        }
        ..0 => doing("start a process", Err(io::Error::last_os_error())),
        keeper => Ok(keeper.unsigned_abs()),
    }
}

#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn keep(
    plan: UnenclosedPlan,
    control: &UnixStream,
    to_broker: UnixStream,
    filter: Filter,
) -> io::Result<u8> {
    // SAFETY: this installs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // In the starter's group, one signal would end every keeper and leave their commands running.
    rustix::process::setsid()?;
    let UnenclosedPlan { program, executable, most_processes } = plan;
    doing(
        format_args!("enter {}", program.cwd.display()),
        std::env::set_current_dir(&program.cwd),
    )?;
    let mut command = Command::new(&program.command);
    command.args(program.args).envs(program.env);
    // SAFETY: the keeper has one thread so far, so its fork may allocate.
    unsafe {
        command.pre_exec(move || {
            keeper::confine_child(|| {
                restrict_with_broker(&to_broker, &filter, &executable, most_processes)
            })
        })
    };
    Ok(keeper::run(command, File::from(OwnedFd::from(control.try_clone()?))))
}
