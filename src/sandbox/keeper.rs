//! The keeper: a second copy of weir that is the parent of a child process, and kills it when weir
//! no longer wants it.
//!
//! The keeper has one end of a pipe, called the lifeline, and weir has the other. Whether weir
//! closes its end on purpose or dies from `kill -9`, the keeper sees the pipe close and kills the
//! child's whole process tree. On systems other than Linux it can find only the child's process
//! group. A [lasting](ProcessLifetime::Lasting) child is killed only if weir writes to the pipe.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::FromRawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, ExitCode},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use rustix::{
    io::{Errno, FdFlags, fcntl_setfd},
    process::{
        Pid, Signal, WaitOptions, WaitStatus, getpgid, getpid, kill_process, kill_process_group,
        wait,
    },
};

use super::{
    ProcessLifetime,
    system::{self, ProcessRestriction},
    terminal,
};

/// The `argv[0]` that makes weir run as a keeper. The lifeline's descriptor and the command follow
/// it.
pub(super) const NAME: &str = "weir-keeper";
/// The environment variable that passes the child's restriction to the keeper, as JSON.
pub(super) const RESTRICTION_VARIABLE: &str = "RESTRICTION";
/// The environment variable that is set for the keeper of a lasting child.
pub(super) const LASTING_VARIABLE: &str = "LASTING";
/// The prefix under which the child's variables are passed to the keeper. The keeper is not
/// sandboxed, so variables such as `LD_PRELOAD` must not affect it.
pub(super) const VARIABLE_PREFIX: &str = "KEPT_";

/// How long a child has between TERM and KILL.
pub(super) const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// The exit code that shells use when they cannot start a command.
pub(super) const CANNOT_RUN: u8 = 127;

/// Returns a path that runs weir's own binary.
pub fn executable() -> io::Result<PathBuf> {
    // This link still works after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// Runs the keeper if this process was started as one, and returns the child's exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = env::args_os();
    args.next().filter(|name| name == NAME)?;
    let lifeline = args.next()?.to_str()?.parse().ok()?;
    // SAFETY: weir left this descriptor open for the keeper, and nothing else here owns it.
    let lifeline = unsafe { File::from_raw_fd(lifeline) };
    let restriction = serde_json::from_str(&env::var(RESTRICTION_VARIABLE).ok()?).ok()?;
    let program = args.next()?;
    fcntl_setfd(&lifeline, FdFlags::CLOEXEC).ok()?;
    let lifetime = match env::var_os(LASTING_VARIABLE) {
        Some(_) => ProcessLifetime::Lasting,
        None => ProcessLifetime::Bounded,
    };
    adopt_child_environment();
    Some(run(child_command(&program, args, restriction), lifeline, lifetime).into())
}

#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn child_command(
    program: &OsStr,
    args: env::ArgsOs,
    restriction: Option<ProcessRestriction>,
) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    if let Some(restriction) = restriction {
        // SAFETY: the keeper has one thread so far, so its fork may allocate.
        unsafe { command.pre_exec(move || sandbox_child(|| system::restrict(&restriction))) };
    } else if terminal::is_given() {
        // SAFETY: between fork and exec this makes a few system calls and allocates nothing.
        unsafe { command.pre_exec(terminal::start_session) };
    } else {
        command.process_group(0);
    }
    command
}

/// Starts a new session and calls `restrict`, printing its error. Call it in the child between fork
/// and exec.
pub(super) fn sandbox_child(restrict: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // In the keeper's session, the child could join the keeper's process group and signal it.
    terminal::start_session()?;
    restrict().inspect_err(|error| eprintln!("{error}"))
}

/// Runs `command` with this process as its keeper, and returns its exit code. The command must lead
/// its own process group.
pub(super) fn run(command: Command, lifeline: File, lifetime: ProcessLifetime) -> u8 {
    let program = command.get_program().to_owned();
    spawn_and_wait(command, lifeline, lifetime).unwrap_or_else(|error| {
        eprintln!("cannot run {}: {error}", program.display());
        CANNOT_RUN
    })
}

fn spawn_and_wait(
    mut command: Command,
    mut lifeline: File,
    lifetime: ProcessLifetime,
) -> io::Result<u8> {
    static IS_STOPPING: AtomicBool = AtomicBool::new(false);
    let is_lasting = lifetime == ProcessLifetime::Lasting;
    // Orphans are now adopted by the keeper instead of init, even those that left the process
    // group.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    #[cfg(not(target_os = "linux"))]
    close_descriptors_on_exec()?;
    let child = Pid::from_child(&command.spawn()?);
    drop(command);
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no code. `pkill weir` must leave the keeper to clean
        // up.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }

    thread::spawn(move || {
        let is_told_to_stop = lifeline.read_exact(&mut [0]).is_ok();
        if is_lasting && !is_told_to_stop {
            return;
        }
        IS_STOPPING.store(true, Ordering::SeqCst);
        let _ = kill_process_group(child, Signal::TERM);
        thread::sleep(GRACE_PERIOD);
        let _ = kill_process(child, Signal::KILL);
    });
    let status = loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => break status,
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    if !is_lasting || IS_STOPPING.load(Ordering::SeqCst) {
        let _ = kill_process_group(child, Signal::KILL);
        kill_orphans();
    }
    Ok(exit_code(status))
}

/// Keeps inherited descriptors from the child. Seatbelt checks a file only when it is opened, so an
/// open one would bypass the sandbox.
#[cfg(not(target_os = "linux"))]
fn close_descriptors_on_exec() -> io::Result<()> {
    for entry in fs::read_dir("/dev/fd")? {
        if let Some(descriptor @ 3..) =
            entry?.file_name().to_str().and_then(|name| name.parse().ok())
        {
            // SAFETY: this touches no memory.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Replaces the keeper's environment with the child's, so that the standard library can search
/// `PATH` and spawn without a fork.
fn adopt_child_environment() {
    let given = Vec::from_iter(env::vars_os());
    // SAFETY: the keeper has one thread so far.
    unsafe {
        for (name, _) in &given {
            env::remove_var(name);
        }
        for (name, value) in &given {
            let name = name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes());
            if let Some(name) = name.filter(|name| !name.is_empty()) {
                env::set_var(OsStr::from_bytes(name), value);
            }
        }
    }
}

/// Returns the exit code as a shell reports it: 128 plus the signal's number for a killed process.
pub(super) fn exit_code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

/// Kills every process that the keeper has adopted. Each one's children are adopted in turn, so
/// this repeats until none is left.
fn kill_orphans() {
    while wait(WaitOptions::NOHANG).is_ok() {
        let mut killed = 0;
        let orphans = children_of(std::process::id());
        for orphan in orphans.into_iter().filter_map(|id| Pid::from_raw(id as i32)) {
            // Killing the whole group is atomic, so processes that keep forking cannot escape it.
            if let Ok(group) = getpgid(Some(orphan))
                && group != getpid()
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
            killed += usize::from(kill_process(orphan, Signal::KILL).is_ok());
        }
        if killed == 0 {
            return;
        }
        for _ in 0..killed {
            let _ = wait(WaitOptions::empty());
        }
    }
}

/// Returns the ids of a process's direct children. It finds none where there is no `/proc`.
pub(super) fn children_of(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let listed: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    listed.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}
