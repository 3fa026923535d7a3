//! The keeper: a second copy of weir that stands between weir and each child.
//!
//! It holds one end of a pipe, the lifeline, and weir holds the other. However weir lets go, on
//! purpose or by `kill -9`, the kernel closes the pipe and the keeper ends the child's whole tree.
//! Off Linux it can find only the child's process group.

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

use super::system::{self, Restriction};

/// The `argv[0]` under which weir is a keeper. The lifeline's descriptor and the command follow it.
pub(super) const NAME: &str = "weir-keeper";
pub(super) const RESTRICTION: &str = "RESTRICTION";
/// It goes before each of the child's variables. The keeper is not confined, so `LD_PRELOAD` must not work on it.
pub(super) const VARIABLE_PREFIX: &str = "KEPT_";

/// How long a child has between TERM and KILL.
pub(super) const GRACE: Duration = Duration::from_millis(500);

/// What shells exit with when they cannot start a command.
pub(super) const CANNOT_RUN: u8 = 127;

pub fn executable() -> io::Result<PathBuf> {
    // This link still works after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// If this process was started as a keeper, does that job and returns the child's exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = env::args_os();
    args.next().filter(|name| name == NAME)?;
    let lifeline = args.next()?.to_str()?.parse().ok()?;
    // SAFETY: weir left this descriptor open for the keeper, and nothing else here owns it.
    let lifeline = unsafe { File::from_raw_fd(lifeline) };
    let restriction = serde_json::from_str(&env::var(RESTRICTION).ok()?).ok()?;
    let program = args.next()?;
    fcntl_setfd(&lifeline, FdFlags::CLOEXEC).ok()?;
    take_childs_variables();
    Some(run(child_command(&program, args, restriction), lifeline).into())
}

#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
fn child_command(program: &OsStr, args: env::ArgsOs, restriction: Option<Restriction>) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    if let Some(restriction) = restriction {
        // SAFETY: the keeper has one thread so far, so its fork may allocate.
        unsafe { command.pre_exec(move || confine_child(|| system::restrict(&restriction))) };
    } else {
        command.process_group(0);
    }
    command
}

/// For a child between its fork and its program.
pub(super) fn confine_child(restrict: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // From the keeper's session it could join the keeper's group, and signal that as its own.
    rustix::process::setsid()?;
    restrict().inspect_err(|error| eprintln!("{error}"))
}

/// Makes this process the keeper of `command`, which must lead a process group of its own. Returns its exit code.
pub(super) fn run(command: Command, lifeline: File) -> u8 {
    let program = command.get_program().to_owned();
    keep(command, lifeline).unwrap_or_else(|error| {
        eprintln!("cannot run {}: {error}", program.display());
        CANNOT_RUN
    })
}

fn keep(mut command: Command, mut lifeline: File) -> io::Result<u8> {
    // Orphans now fall to the keeper instead of init, even those that left the process group.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    #[cfg(not(target_os = "linux"))]
    keep_descriptors_from_child()?;
    let child = Pid::from_child(&command.spawn()?);
    drop(command);
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no code. `pkill weir` must leave the keeper to clean up.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }

    thread::spawn(move || {
        let _ = lifeline.read(&mut [0]);
        let _ = kill_process_group(child, Signal::TERM);
        thread::sleep(GRACE);
        let _ = kill_process(child, Signal::KILL);
    });
    let status = loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => break status,
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    let _ = kill_process_group(child, Signal::KILL);
    end_orphans();
    Ok(exit_code(status))
}

/// Seatbelt checks a file only when it is opened, so one that weir has inherited would lead out of the sandbox.
#[cfg(not(target_os = "linux"))]
fn keep_descriptors_from_child() -> io::Result<()> {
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

/// As its own environment, so that the standard library can search the `PATH` and spawn without a fork.
fn take_childs_variables() {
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

/// As a shell reports it.
pub(super) fn exit_code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

/// Each orphan that dies hands over its own children, so this goes on until none is left.
fn end_orphans() {
    while wait(WaitOptions::NOHANG).is_ok() {
        let mut killed = 0;
        for orphan in
            children_of(std::process::id()).into_iter().filter_map(|id| Pid::from_raw(id as i32))
        {
            // A whole group ends in one step, which processes that keep forking cannot outrun.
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

pub(super) fn children_of(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let listed: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    listed.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}
