//! Landlock rules. They back up the broker, and are the whole sandbox on a system with neither the
//! broker nor namespaces.

use std::{
    ffi::OsString,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use ::landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

/// The first version that can stop a file being truncated.
const MINIMUM_ABI: ABI = ABI::V3;
const BEST_ABI: ABI = ABI::V9;

const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// The readable parts of `/proc`. The rest describes the host's processes.
const SYSTEM_INFO: [&str; 5] =
    ["/proc/cpuinfo", "/proc/filesystems", "/proc/meminfo", "/proc/stat", "/proc/sys/vm"];

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Whether this system can sandbox a command with Landlock and seccomp alone.
pub fn can_landlock() -> bool {
    super::can_cut_off() && strict().handle_access(AccessFs::from_all(MINIMUM_ABI)).is_ok()
}

/// Whether Landlock can restrict access to Unix sockets by path.
pub fn can_restrict_sockets() -> bool {
    strict().handle_access(AccessFs::ResolveUnix).is_ok()
}

/// Whether Landlock can stop a command from signalling other processes.
pub fn can_restrict_signals() -> bool {
    strict().scope(Scope::Signal).is_ok()
}

/// Limits this process to reading `read`, except `hidden`, and to changing `write`. Returns whether
/// the kernel also stops it from signalling other processes.
pub fn restrict_to_paths(
    read: &[OsString],
    write: &[OsString],
    hidden: &[OsString],
) -> io::Result<bool> {
    let hidden: Vec<&Path> = hidden.iter().map(Path::new).collect();
    let readable: Vec<PathBuf> =
        read.iter().flat_map(|path| paths_except(path.as_ref(), &hidden)).collect();
    let folders = read.iter().filter(|path| Path::new(path).is_dir());
    let files = readable.iter().map(AsRef::as_ref).chain(SYSTEM_INFO.map(Path::new));
    let device_access = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    let restrict = || {
        strict()
            .handle_access(AccessFs::from_all(MINIMUM_ABI))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(BEST_ABI))?
            .scope(Scope::from_all(BEST_ABI))?
            .create()?
            .add_rules(path_beneath_rules(folders, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(files, AccessFs::from_read(BEST_ABI)))?
            .add_rules(path_beneath_rules(write, AccessFs::from_all(BEST_ABI)))?
            .add_rules(path_beneath_rules(DEVICES, device_access))?
            .restrict_self()
    };
    restrict().map_err(|error: RulesetError| io::Error::other(error))?;
    Ok(can_restrict_signals())
}

/// Returns paths that together cover `path` except for `hidden`. Landlock can only allow, so a
/// folder that contains something hidden is allowed entry by entry.
fn paths_except(path: &Path, hidden: &[&Path]) -> Vec<PathBuf> {
    if hidden.contains(&path) {
        return Vec::new();
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    // A rule on a link would be a rule on wherever it leads.
    entries
        .filter(|entry| !entry.is_symlink())
        .flat_map(|entry| paths_except(&entry, hidden))
        .collect()
}

/// Stops a process with no broker from connecting to Unix sockets, except in `/tmp`, where jobs
/// keep theirs.
///
/// This does nothing on a kernel that cannot enforce it. There, mounts hide the sockets that exist
/// when the command starts.
pub fn forbid_outside_sockets() -> io::Result<()> {
    let Ok(ruleset) = strict().handle_access(AccessFs::ResolveUnix | AccessFs::Refer) else {
        return Ok(());
    };
    // Any ruleset forbids moving a file between folders unless it says otherwise.
    let allowed = path_beneath_rules(["/tmp"], AccessFs::ResolveUnix)
        .chain(path_beneath_rules(["/"], AccessFs::Refer));
    let restricted = ruleset.create().and_then(|rules| rules.add_rules(allowed)?.restrict_self());
    restricted.map(drop).map_err(io::Error::other)
}

/// Forbids this process every write and every connection to a Unix socket, since the broker makes
/// those for it. It may only bind sockets in `private_folders`.
///
/// The kernel opens programs without the broker, so this also limits them to `executable`.
pub fn forbid_direct_writes(executable: &[OsString], private_folders: &[&str]) -> io::Result<()> {
    let restrict = || {
        let mut ruleset = strict()
            .handle_access(AccessFs::from_write(ABI::V1) | AccessFs::Execute)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_write(MINIMUM_ABI) | AccessFs::ResolveUnix)?;
        // Without private folders the command has no namespaces, so it shares the host's processes
        // and abstract sockets.
        if private_folders.is_empty() {
            ruleset = ruleset.scope(Scope::from_all(BEST_ABI))?;
        }
        ruleset
            .create()?
            .add_rules(path_beneath_rules(private_folders, AccessFs::MakeSock))?
            .add_rules(executable.iter().filter_map(rule_to_execute).map(Ok::<_, RulesetError>))?
            .restrict_self()
    };
    restrict().map(drop).map_err(|error: RulesetError| match error {
        RulesetError::HandleAccesses(_) => io::Error::other("this kernel does not have Landlock"),
        error => io::Error::other(error),
    })
}

/// Returns a rule that allows starting programs under `path`. It follows no link, since an earlier
/// command could have replaced a folder with one.
fn rule_to_execute(path: &OsString) -> Option<PathBeneath<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let pinned = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    Some(PathBeneath::new(pinned, AccessFs::Execute))
}
