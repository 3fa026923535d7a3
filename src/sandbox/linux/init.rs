//! The init process: process 1 of a command's PID namespace. It sandboxes itself, starts the
//! command, and outlives everything that the command starts.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream, process::CommandExt},
    },
    process::Command,
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{
        DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit,
        set_dumpable_behavior, set_parent_process_death_signal, setrlimit, wait,
    },
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
};

use super::{
    broker::filter::BrokerFilter,
    landlock, mounts, os_result,
    plan::{CommandPlan, RootKind},
    restriction::{drop_capabilities, hand_over_to_broker},
    try_to,
};
use crate::sandbox::{
    keeper::{self, CANNOT_RUN, GRACE_PERIOD},
    terminal,
};

/// Runs one command, kills whatever it leaves behind, reports on `control` and exits.
///
/// `streams` are, in order: the socket to the broker if the plan has one, stdout, stderr and,
/// optionally, stdin.
pub fn run(
    plan: &CommandPlan,
    control: &UnixStream,
    streams: Vec<OwnedFd>,
    filter: &BrokerFilter,
) -> ! {
    let code = sandbox_self(plan, control, streams, filter).and_then(|()| supervise(plan, control));
    signal_all(libc::SIGKILL);
    while wait(WaitOptions::empty()).is_ok() {}
    // Closed before the report, so that weir need not wait for the mounts to be torn down.
    close_from(0, control);
    report_exit(control, code);
    // SAFETY: this exits without running the holder's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Sends weir the command's exit code, or the reason why it could not start.
pub fn report_exit(mut control: &UnixStream, code: io::Result<i32>) {
    let code = code.map_err(|error| crate::text::clip(&error.to_string(), 1000).into_owned());
    if let Ok(message) = postcard::to_stdvec(&code) {
        drop(control.write_all(&message));
    }
}

fn sandbox_self(
    plan: &CommandPlan,
    control: &UnixStream,
    streams: Vec<OwnedFd>,
    filter: &BrokerFilter,
) -> io::Result<()> {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    rustix::process::setsid()?;
    let terminal = streams.last().and_then(|last| rustix::termios::ttyname(last, []).ok());
    let terminal = terminal.as_ref().map(|path| OsStr::from_bytes(path.as_bytes()));
    mounts::enter(&plan.root, &plan.mounts, terminal)?;
    limit_processes(plan.max_processes)?;
    let mut streams = streams.into_iter();
    let for_broker = match &plan.root {
        RootKind::Host { executable } => streams.next().map(UnixStream::from).zip(Some(executable)),
        RootKind::Minimal => None,
    };
    take_streams(streams)?;
    let cwd = &plan.program.cwd;
    try_to(format_args!("enter {}", cwd.display()), env::set_current_dir(cwd))?;
    drop_capabilities(true)?;
    // The command must not read this process, which has seen other commands' plans.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A new holder would mount the same layers, so nothing may outlive the old one.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    match for_broker {
        Some((socket, executable)) => {
            hand_over_to_broker(&socket, filter, executable, &["/tmp", "/dev/shm"])?
        }
        None => landlock::forbid_outside_sockets()?,
    }
    // Closes the holder's socket, and any descriptor that weir itself inherited.
    close_from(3, control);
    Ok(())
}

/// Makes `streams` this process's stdout, stderr and stdin. Without a third, stdin is `/dev/null`.
pub fn take_streams(mut streams: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
    if let Some(stdout) = streams.next() {
        dup2_stdout(stdout)?;
    }
    if let Some(stderr) = streams.next() {
        dup2_stderr(stderr)?;
    }
    let stdin = streams.next().map_or_else(|| File::open("/dev/null").map(OwnedFd::from), Ok)?;
    Ok(dup2_stdin(stdin)?)
}

/// Limits the number of processes in the whole sandbox. It stays well below the user's own limit,
/// which also counts weir, so that weir can still start threads.
fn limit_processes(max: u64) -> io::Result<()> {
    let user_limit = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    // The margin lets weir see that the limit was reached, and say so.
    let limit = Some(max.saturating_mul(2).min(user_limit / 2));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?)
}

/// Starts the command and returns its exit code. If weir closes `control` first, everything gets
/// SIGTERM and a grace period in which to exit.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn supervise(plan: &CommandPlan, control: &UnixStream) -> io::Result<i32> {
    let program = &plan.program;
    // The variables go into this process's environment, which starts empty, so that the standard
    // library can spawn without a fork.
    for (name, value) in &program.env {
        let has_nul = [name, value].iter().any(|text| text.as_bytes().contains(&0));
        if name.is_empty() || name.as_bytes().contains(&b'=') || has_nul {
            let problem = format!("the environment variable {} cannot be set", name.display());
            return Err(io::Error::other(problem));
        }
        // SAFETY: this process has one thread.
        unsafe { env::set_var(name, value) };
    }
    let mut command = Command::new(&program.command);
    if terminal::is_given() {
        // SAFETY: between fork and exec this makes a few system calls and allocates nothing.
        unsafe { command.pre_exec(terminal::start_session) };
    }
    let child = match command.args(&program.args).spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            eprintln!("cannot run {}: {error}", program.command.display());
            return Ok(CANNOT_RUN.into());
        }
    };
    let mut exits = child_signals()?;
    let mut deadline: Option<Instant> = None;
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(keeper::exit_code(status).into());
            }
        }
        let left = deadline.map(|deadline| {
            deadline.saturating_duration_since(Instant::now()).try_into().unwrap_or_default()
        });
        let mut watched = [PollFd::new(&exits, PollFlags::IN), PollFd::new(control, PollFlags::IN)];
        let count = if deadline.is_some() { 1 } else { 2 };
        if rustix::io::retry_on_intr(|| poll(&mut watched[..count], left.as_ref()))? == 0 {
            return Ok(128 + libc::SIGKILL);
        }
        let [has_exit, must_stop] = watched.map(|watched| !watched.revents().is_empty());
        if has_exit {
            exits.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        }
        if must_stop {
            signal_all(libc::SIGTERM);
            deadline = Some(Instant::now() + GRACE_PERIOD);
        }
    }
}

/// Returns a file that is readable whenever a child has exited. This blocks SIGCHLD, so call it
/// only after the command has started.
fn child_signals() -> io::Result<File> {
    // SAFETY: the set is initialised before it is used, and a new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        Ok(File::from_raw_fd(os_result(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))?))
    }
}

fn signal_all(signal: libc::c_int) {
    // Outside a PID namespace of its own this would reach every process of the user.
    if rustix::process::getpid().is_init() {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::kill(-1, signal) };
    }
}

/// Closes every descriptor from `first` upwards, except `kept`.
pub fn close_from(first: u32, kept: &UnixStream) {
    let kept = kept.as_raw_fd().unsigned_abs();
    for (from, to) in [(first, kept - 1), (kept + 1, u32::MAX)] {
        // SAFETY: nothing in this process uses or closes those descriptors afterwards.
        unsafe { libc::syscall(libc::SYS_close_range, from, to, 0) };
    }
}
