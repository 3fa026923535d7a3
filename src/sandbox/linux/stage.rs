//! The stage: what the holder sets up once for all commands of a session. That is a loopback
//! interface, a minimal root, `/tmp` and the overlays.
//!
//! The holder's working folder is the private layer's folder, so paths here are relative to that.

use std::{
    env,
    ffi::CString,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::Path,
};

use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change, mount_remount},
    net::{AddressFamily, SocketType},
};

use super::{
    mounts, os_result,
    plan::{MountPlan, OverlayBacking, OverlayPlan, REAL_GIT_FOLDER, StagePlan},
    try_to,
};
use crate::sandbox::layer::OVERLAYS_FOLDER;

/// The minimal root, for a process with no broker.
pub const MINIMAL_ROOT: &str = "stage/root";
/// Where a command with a broker builds its root.
pub const HOST_ROOT: &str = "stage/machine";
/// Each command mounts its own scratch space here.
pub const SCRATCH: &str = "stage/scratch";
/// Where a command finds the terminal that weir gave it, which is not in its own `/dev/pts`.
pub const GIVEN_TERMINAL: &str = "dev/console";

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
    ("var/tmp", "/tmp"),
];

/// Builds the stage in this process's namespaces. Returns the backing of each overlay.
pub fn build(stage: &StagePlan) -> io::Result<Vec<OverlayBacking>> {
    let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    try_to("separate the sandbox's mounts from the host's", mount_change("/", propagation))?;
    try_to("bring up loopback", loopback_up())?;
    // With a user namespace of its own, a command would have capabilities again.
    try_to("forbid nested user namespaces", fs::write("/proc/sys/user/max_user_namespaces", "0"))?;
    env::set_current_dir(&stage.folder)?;
    tmpfs("stage", "mode=755")?;
    tmpfs("stage/tmp", "mode=1777")?;
    tmpfs("stage/run", "mode=700,size=256m")?;
    tmpfs(MINIMAL_ROOT, "mode=755")?;
    let root = Path::new(MINIMAL_ROOT);
    let git_folder = &REAL_GIT_FOLDER[1..];
    for folder in ["dev/pts", "dev/shm", "proc", "var", "../scratch", "../machine", git_folder] {
        fs::create_dir_all(root.join(folder))?;
    }
    File::create(root.join(GIVEN_TERMINAL))?;
    for device in DEVICES {
        let inside = root.join("dev").join(device);
        File::create(&inside)?;
        try_to(
            format!("mount /dev/{device}"),
            mount_bind(Path::new("/dev").join(device), &inside),
        )?;
        // Root owns the host's devices, and could change their modes.
        mounts::restrict_at(&inside, libc::MOUNT_ATTR_RDONLY)?;
    }
    let system_links = stage.links.iter().map(|(link, target)| {
        (Path::new(link).strip_prefix("/").unwrap_or(link.as_ref()), Path::new(target))
    });
    let device_links = DEVICE_LINKS.map(|(link, target)| (Path::new(link), Path::new(target)));
    for (link, target) in device_links.into_iter().chain(system_links) {
        let link = root.join(link);
        if let Some(folder) = link.parent() {
            fs::create_dir_all(folder)?;
        }
        symlink(target, link)?;
    }
    if let Some(git) = &stage.real_git {
        symlink(git, root.join(git_folder).join("git"))?;
    }
    let mut backings = Vec::new();
    for planned in &stage.overlays {
        let is_needless = stage.overlays.iter().zip(&backings).any(|(earlier, backing)| {
            planned.superseded_by.as_ref() == Some(&earlier.name)
                && *backing != OverlayBacking::Nothing
        });
        backings.push(if is_needless { OverlayBacking::Nothing } else { mount_layer(planned)? });
    }
    Ok(backings)
}

/// Mounts an overlay whose layer is on disk or, failing that, in memory. As a last resort it mounts
/// the folder read-only.
fn mount_layer(OverlayPlan { name, lower, .. }: &OverlayPlan) -> io::Result<OverlayBacking> {
    let lower = Path::new(lower);
    let target = format!("stage/{name}");
    if overlay(lower, &format!("{OVERLAYS_FOLDER}/{name}"), &target).is_ok() {
        return Ok(OverlayBacking::Disk);
    }
    if overlay(lower, &format!("stage/layers/{name}"), &target).is_ok() {
        return Ok(OverlayBacking::Memory);
    }
    rustix::mount::mount_bind_recursive(lower, &target)?;
    mounts::restrict_at(target.as_ref(), libc::MOUNT_ATTR_RDONLY)?;
    Ok(OverlayBacking::Nothing)
}

/// Remounts the overlays that `mounts` use. That clears their cached lookups, so the next command
/// sees what the user has changed in the meantime.
pub fn refresh(mounts: &[MountPlan], stage: &StagePlan, backings: &[OverlayBacking]) {
    for (overlay, backing) in stage.overlays.iter().zip(backings) {
        let is_used = mounts.iter().any(|mount| Path::new(&mount.source).ends_with(&overlay.name));
        if is_used && *backing != OverlayBacking::Nothing {
            let _ = mount_remount(format!("stage/{}", overlay.name), MountFlags::empty(), "");
        }
    }
}

/// Creates the folder `target` and mounts a tmpfs on it.
pub fn tmpfs(target: impl AsRef<Path>, options: &str) -> io::Result<()> {
    fs::create_dir_all(&target)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let options = CString::new(options)?;
    try_to("mount a tmpfs", mount("tmpfs", target.as_ref(), "tmpfs", flags, &*options))
}

/// Mounts an overlay of `lower` at `target`, storing writes under `layer`. `layer` must contain no
/// comma or colon.
pub fn overlay(lower: &Path, layer: &str, target: &str) -> io::Result<()> {
    let upper = format!("{layer}/upper");
    let work = format!("{layer}/work");
    for folder in [&upper, &work, target] {
        fs::create_dir_all(folder)?;
    }
    // By descriptor, so that its name needs no quoting.
    let lower = File::open(lower)?;
    // The top folder of an overlay takes its permissions from the upper layer.
    fs::set_permissions(&upper, fs::Permissions::from_mode(lower.metadata()?.mode() | 0o700))?;
    let fd = lower.as_raw_fd();
    let options = format!("lowerdir=/proc/self/fd/{fd},upperdir={upper},workdir={work},userxattr");
    Ok(mount("overlay", target, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
}

fn loopback_up() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel reads no more than one.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
        os_result(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}
