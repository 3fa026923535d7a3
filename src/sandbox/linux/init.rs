//! Process 1 of a command's namespace. It confines itself, starts the command, and outlives all that the command starts.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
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
    broker::filter::Filter,
    doing, landlock, mounts,
    plan::{CommandPlan, Root},
    restriction::{drop_capabilities, hand_over_to_broker},
};
use crate::sandbox::keeper::{self, CANNOT_RUN, GRACE};

/// `streams` are the socket to the broker if the plan has one, stdout, stderr and, if there is one, stdin.
pub fn run(plan: &CommandPlan, control: &UnixStream, streams: Vec<OwnedFd>, filter: &Filter) -> ! {
    let code = confine(plan, control, streams, filter).and_then(|()| supervise(plan, control));
    signal_all(libc::SIGKILL);
    while wait(WaitOptions::empty()).is_ok() {}
    // Closed before the report, so that weir need not wait for the mounts to be torn down.
    close_from(0, control);
    report(control, code);
    // SAFETY: leaves without running what the holder registered for its own exit.
    unsafe { libc::_exit(0) }
}

pub fn report(mut control: &UnixStream, code: io::Result<i32>) {
    let code = code.map_err(|error| crate::text::clip(&error.to_string(), 1000).into_owned());
    drop(postcard::to_stdvec(&code).map(|message| control.write_all(&message)));
}

fn confine(
    plan: &CommandPlan,
    control: &UnixStream,
    streams: Vec<OwnedFd>,
    filter: &Filter,
) -> io::Result<()> {
    // SAFETY: this installs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    rustix::process::setsid()?;
    mounts::enter(&plan.root, &plan.mounts)?;
    limit_processes(plan.most_processes)?;
    let mut streams = streams.into_iter();
    let for_broker = match &plan.root {
        Root::Machine { executable } => streams.next().map(UnixStream::from).zip(Some(executable)),
        Root::Skeleton => None,
    };
    take_streams(streams)?;
    doing(
        format_args!("enter {}", plan.program.cwd.display()),
        env::set_current_dir(&plan.program.cwd),
    )?;
    drop_capabilities(true)?;
    // The command must not read this process, which has seen other commands' plans.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A new holder mounts the same layers, so nothing of the old one may go on using them.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    match for_broker {
        Some((socket, executable)) => {
            hand_over_to_broker(&socket, filter, executable, &["/tmp", "/dev/shm"])?
        }
        None => landlock::forbid_outside_sockets()?,
    }
    // The holder's socket, and whatever weir itself was left by its parent.
    close_from(3, control);
    Ok(())
}

/// Makes them this process's stdout, stderr and, if there is a third, stdin.
pub fn take_streams(mut streams: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
    streams.next().map_or(Ok(()), dup2_stdout)?;
    streams.next().map_or(Ok(()), dup2_stderr)?;
    let stdin = streams.next().map_or_else(|| File::open("/dev/null").map(OwnedFd::from), Ok)?;
    Ok(dup2_stdin(stdin)?)
}

/// The count is of the whole sandbox. The user's own limit counts weir too, which must still be able to start threads.
fn limit_processes(most: u64) -> io::Result<()> {
    let of_user = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    // The margin lets weir see that the limit was reached, and say so.
    let most = Some(most.saturating_mul(2).min(of_user / 2));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
}

#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn supervise(plan: &CommandPlan, control: &UnixStream) -> io::Result<i32> {
    let program = &plan.program;
    // As its own environment, which starts empty, so that the standard library can spawn without a fork.
    for (name, value) in &program.env {
        if name.is_empty()
            || name.as_bytes().contains(&b'=')
            || [name, value].iter().any(|text| text.as_bytes().contains(&0))
        {
            return Err(io::Error::other(format!("the variable {} cannot be set", name.display())));
        }
        // SAFETY: this process has one thread.
        unsafe { env::set_var(name, value) };
    }
    let child = match Command::new(&program.command).args(&program.args).spawn() {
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
        let [has_exit, is_let_go] = watched.map(|watched| !watched.revents().is_empty());
        if has_exit {
            exits.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        }
        if is_let_go {
            signal_all(libc::SIGTERM);
            deadline = Some(Instant::now() + GRACE);
        }
    }
}

/// Readable whenever a child has ended. It blocks the signal, so it comes after the command has started.
fn child_signals() -> io::Result<File> {
    // SAFETY: the set is initialised before it is used, and a new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd)),
        }
    }
}

fn signal_all(signal: libc::c_int) {
    // Outside a PID namespace of its own this would reach every process of the user.
    if rustix::process::getpid().is_init() {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::kill(-1, signal) };
    }
}

pub fn close_from(first: u32, kept: &UnixStream) {
    let kept = kept.as_raw_fd().unsigned_abs();
    for (from, to) in [(first, kept - 1), (kept + 1, u32::MAX)] {
        // SAFETY: nothing in this process uses or closes those descriptors afterwards.
        unsafe { libc::syscall(libc::SYS_close_range, from, to, 0) };
    }
}
