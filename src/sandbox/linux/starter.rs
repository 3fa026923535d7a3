//! The starter: the helper process that starts commands where there are no namespaces. For each it
//! forks a keeper, which stops the command's whole process tree when weir lets go.

use std::{
    env,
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
    broker::filter::BrokerFilter,
    helper::HelperProcess,
    init::{close_from, report_exit, take_streams},
    landlock, os_result,
    restriction::restrict_with_broker,
    seccomp, try_to, wire,
};
use crate::{
    sandbox::{Child, ChildStreams, Program, keeper},
    sync::Locked,
};

/// The `argv[0]` that makes weir run as a starter.
pub const NAME: &str = "weir-starter";

/// Everything that a keeper needs to start a command that has a broker and no namespaces.
#[derive(Serialize, Deserialize)]
pub struct KeeperPlan {
    pub program: Program,
    /// The command can start programs only in these folders.
    pub executable: Vec<OsString>,
    pub max_processes: u64,
}

/// The id of the new keeper, or why there is none.
type StarterReply = Result<u32, String>;

/// weir's handle on the starter process.
pub struct CommandStarter(Mutex<HelperProcess>);

impl CommandStarter {
    /// Starts a starter process.
    pub fn start() -> io::Result<Self> {
        Ok(Self(HelperProcess::start(NAME)?.into()))
    }

    /// Starts a command. Returns it with the process id of its keeper.
    pub fn spawn(
        &self,
        plan: &KeeperPlan,
        streams: ChildStreams,
        to_broker: UnixStream,
    ) -> io::Result<(Child, u32)> {
        let mut helper = self.0.locked();
        // Running commands do not depend on it, so a killed one is simply replaced.
        if !helper.is_running() {
            *helper = HelperProcess::start(NAME)?;
        }
        let control = helper.send_command(plan, streams, Some(to_broker))?;
        let (reply, _): (StarterReply, _) =
            try_to("contact the sandbox helper", wire::receive(&helper.socket))?;
        Ok((Child::from_socket(control)?, reply.map_err(io::Error::other)?))
    }
}

/// Runs as the starter process, until weir closes `socket`.
pub fn serve(socket: &UnixStream) -> io::Result<()> {
    // Leave the terminal's session, so that only weir receives Ctrl+C.
    rustix::process::setsid()?;
    // Each command inherits this filter.
    let is_filtered = seccomp::with_usual_sockets(landlock::can_restrict_sockets())
        .and_then(|filter| seccomp::apply(&filter));
    let filter = BrokerFilter::without_namespaces(landlock::can_restrict_signals());
    // SAFETY: this installs no handler. The kernel now reaps each keeper.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        let (plan, descriptors) = wire::receive::<KeeperPlan>(socket)?;
        let reply: StarterReply = match &is_filtered {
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
    plan: KeeperPlan,
    descriptors: Vec<OwnedFd>,
    filter: &BrokerFilter,
) -> io::Result<u32> {
    let mut descriptors = descriptors.into_iter();
    let mut next_socket =
        || descriptors.next().map(UnixStream::from).ok_or(io::ErrorKind::UnexpectedEof);
    let control = next_socket()?;
    let to_broker = next_socket()?;
    // SAFETY: this process has one thread, which holds no lock.
    match try_to("start a process", os_result(unsafe { libc::fork() }))? {
        0 => {
            // SAFETY: this process never uses or drops the socket. Left open, it would keep weir
            // from noticing that the starter has exited.
            unsafe { libc::close(to_weir.as_raw_fd()) };
            let code = take_streams(descriptors)
                .and_then(|()| run_keeper(plan, &control, to_broker, filter.clone()));
            close_from(0, &control);
            report_exit(&control, code.map(i32::from));
            // SAFETY: this exits without running the starter's exit handlers.
            unsafe { libc::_exit(0) }
        }
        keeper => Ok(keeper.unsigned_abs()),
    }
}

/// Runs as the keeper of one command, and returns the command's exit code.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn run_keeper(
    plan: KeeperPlan,
    control: &UnixStream,
    to_broker: UnixStream,
    filter: BrokerFilter,
) -> io::Result<u8> {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // In the starter's group, one signal would end every keeper and leave their commands running.
    rustix::process::setsid()?;
    let KeeperPlan { program, executable, max_processes } = plan;
    try_to(format_args!("enter {}", program.cwd.display()), env::set_current_dir(&program.cwd))?;
    let mut command = Command::new(&program.command);
    command.args(program.args).envs(program.env);
    let restrict = move || restrict_with_broker(&to_broker, &filter, &executable, max_processes);
    // SAFETY: the keeper has one thread so far, so its fork may allocate.
    unsafe { command.pre_exec(move || keeper::sandbox_child(&restrict)) };
    let lifeline = File::from(OwnedFd::from(control.try_clone()?));
    Ok(keeper::run(command, lifeline, crate::sandbox::ProcessLifetime::Bounded))
}
