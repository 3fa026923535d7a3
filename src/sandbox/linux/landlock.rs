//! Landlock: the backstop behind the broker, and all of the confinement where there is neither that nor a namespace.

use std::{
    ffi::OsString,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use ::landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

/// The first version that can stop a file being truncated.
const NEEDED: ABI = ABI::V3;
const WANTED: ABI = ABI::V9;

const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// The rest of `/proc` is the host's processes.
const FACTS: [&str; 5] =
    ["/proc/cpuinfo", "/proc/filesystems", "/proc/meminfo", "/proc/stat", "/proc/sys/vm"];

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub fn can_landlock() -> bool {
    super::can_cut_off() && strict().handle_access(AccessFs::from_all(NEEDED)).is_ok()
}

pub fn can_guard_sockets() -> bool {
    strict().handle_access(AccessFs::ResolveUnix).is_ok()
}

pub fn can_guard_signals() -> bool {
    strict().scope(Scope::Signal).is_ok()
}

/// Returns whether the kernel also keeps signals within the command.
pub fn confine(read: &[OsString], write: &[OsString], hidden: &[OsString]) -> io::Result<bool> {
    let hidden: Vec<&Path> = hidden.iter().map(Path::new).collect();
    let readable: Vec<PathBuf> =
        read.iter().flat_map(|path| around(path.as_ref(), &hidden)).collect();
    let folders = read.iter().filter(|path| Path::new(path).is_dir());
    let restrict = || {
        let ruleset = strict()
            .handle_access(AccessFs::from_all(NEEDED))?
            .set_compatibility(CompatLevel::BestEffort);
        let ruleset: RulesetCreated = ruleset
            .handle_access(AccessFs::from_all(WANTED))?
            .scope(Scope::from_all(WANTED))?
            .create()?;
        ruleset
            .add_rules(path_beneath_rules(folders, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(
                readable.iter().map(AsRef::as_ref).chain(FACTS.map(Path::new)),
                AccessFs::from_read(WANTED),
            ))?
            .add_rules(path_beneath_rules(write, AccessFs::from_all(WANTED)))?
            .add_rules(path_beneath_rules(
                DEVICES,
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            ))?
            .restrict_self()
    };
    restrict().map_err(|error: RulesetError| io::Error::other(error))?;
    Ok(can_guard_signals())
}

/// Landlock can only allow, so a folder that holds something hidden is allowed entry by entry.
fn around(path: &Path, hidden: &[&Path]) -> Vec<PathBuf> {
    match hidden
        .iter()
        .filter(|hidden| hidden.starts_with(path))
        .map(|hidden| *hidden == path)
        .max()
    {
        None => vec![path.into()],
        Some(true) => Vec::new(),
        // A rule on a link would be a rule on wherever it leads.
        Some(false) => {
            let entries =
                fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            entries
                .filter(|entry| !entry.is_symlink())
                .flat_map(|entry| around(&entry, hidden))
                .collect()
        }
    }
}

/// For a process with no broker. On kernels that can, no socket that was made outside the command can be reached, but in `/tmp`,
/// where jobs keep theirs. On the others, the sockets that there are have been covered.
pub fn forbid_outside_sockets() -> io::Result<()> {
    let Ok(ruleset) = strict().handle_access(AccessFs::ResolveUnix | AccessFs::Refer) else {
        return Ok(());
    };
    // Any ruleset forbids moving a file between folders unless it says otherwise.
    let allowed = path_beneath_rules(["/tmp"], AccessFs::ResolveUnix)
        .chain(path_beneath_rules(["/"], AccessFs::Refer));
    ruleset
        .create()
        .and_then(|ruleset| ruleset.add_rules(allowed)?.restrict_self())
        .map(drop)
        .map_err(io::Error::other)
}

/// The broker makes every change and every connection, so the command itself may only bind sockets in `private_folders`.
/// The kernel opens a program by itself, so which ones the command can start is settled here.
pub fn leave_all_to_the_broker(
    executable: &[OsString],
    private_folders: &[&str],
) -> io::Result<()> {
    let restrict = || {
        let mut ruleset = strict()
            .handle_access(AccessFs::from_write(ABI::V1) | AccessFs::Execute)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_write(NEEDED) | AccessFs::ResolveUnix)?;
        // With no folder of its own it has no namespaces, and shares the host's processes and abstract sockets.
        if private_folders.is_empty() {
            ruleset = ruleset.scope(Scope::from_all(WANTED))?;
        }
        ruleset
            .create()?
            .add_rules(path_beneath_rules(private_folders, AccessFs::MakeSock))?
            .add_rules(executable.iter().filter_map(rule_to_execute).map(Ok::<_, RulesetError>))?
            .restrict_self()
    };
    restrict().map(drop).map_err(|error: RulesetError| match error {
        RulesetError::HandleAccesses(_) => io::Error::other("this kernel does not have it"),
        error => io::Error::other(error),
    })
}

/// An earlier command could have put a link in the place of a folder, so none is followed.
fn rule_to_execute(path: &OsString) -> Option<PathBeneath<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let pinned = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    Some(PathBeneath::new(pinned, AccessFs::Execute))
}
