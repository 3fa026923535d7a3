//! What the commands of a session share: a loopback interface, a skeleton root, `/tmp` and the toolchains' layers.
//! The holder stays in the layer's folder, so paths here are relative to that.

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
    doing, mounts,
    plan::{Backing, Mount, Overlay, PINNED_PROGRAMS, Stage},
};
use crate::sandbox::layer::LAYERS;

pub const ROOT: &str = "stage/root";
/// Where a command with a broker builds its root.
pub const MACHINE: &str = "stage/machine";
/// Each command mounts its own scratch space here.
pub const SCRATCH: &str = "stage/scratch";

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
    ("var/tmp", "/tmp"),
];

/// Returns what became of each overlay.
pub fn build(stage: &Stage) -> io::Result<Vec<Backing>> {
    doing(
        "take its own view of the mounts",
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC),
    )?;
    doing("bring up loopback", loopback_up())?;
    // With a user namespace of its own, a command would have capabilities again.
    doing("forbid nested user namespaces", fs::write("/proc/sys/user/max_user_namespaces", "0"))?;
    env::set_current_dir(&stage.folder)?;
    tmpfs("stage", "mode=755")?;
    tmpfs("stage/tmp", "mode=1777")?;
    tmpfs("stage/run", "mode=700,size=256m")?;
    tmpfs(ROOT, "mode=755")?;
    let root = Path::new(ROOT);
    ["dev/pts", "dev/shm", "proc", "var", "../scratch", "../machine", &PINNED_PROGRAMS[1..]]
        .into_iter()
        .try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    for device in DEVICES {
        let inside = root.join("dev").join(device);
        File::create(&inside)?;
        doing(
            format!("bring in /dev/{device}"),
            mount_bind(Path::new("/dev").join(device), &inside),
        )?;
        // Root owns the host's devices, and could change their modes.
        mounts::restrict_at(&inside, libc::MOUNT_ATTR_RDONLY)?;
    }
    let system_links = stage.links.iter().map(|(link, target)| {
        (Path::new(link).strip_prefix("/").unwrap_or(link.as_ref()), Path::new(target))
    });
    for (link, target) in DEVICE_LINKS
        .into_iter()
        .map(|(link, target)| (Path::new(link), Path::new(target)))
        .chain(system_links)
    {
        root.join(link).parent().map_or(Ok(()), fs::create_dir_all)?;
        symlink(target, root.join(link))?;
    }
    if let Some(git) = &stage.real_git {
        symlink(git, root.join(&PINNED_PROGRAMS[1..]).join("git"))?;
    }
    let mut backings = Vec::new();
    for planned in &stage.overlays {
        let is_needless = stage.overlays.iter().zip(&backings).any(|(earlier, backing)| {
            planned.unless.as_ref() == Some(&earlier.name) && *backing != Backing::Nothing
        });
        backings.push(if is_needless { Backing::Nothing } else { mount_layer(planned)? });
    }
    Ok(backings)
}

fn mount_layer(Overlay { name, lower, .. }: &Overlay) -> io::Result<Backing> {
    let (lower, target) = (Path::new(lower), format!("stage/{name}"));
    if overlay(lower, &format!("{LAYERS}/{name}"), &target).is_ok() {
        return Ok(Backing::Disk);
    }
    if overlay(lower, &format!("stage/layers/{name}"), &target).is_ok() {
        return Ok(Backing::Memory);
    }
    rustix::mount::mount_bind_recursive(lower, &target)?;
    mounts::restrict_at(target.as_ref(), libc::MOUNT_ATTR_RDONLY)?;
    Ok(Backing::Nothing)
}

/// A remount makes an overlay forget what it has found, so that the next command sees what the user has changed since.
pub fn refresh(mounts: &[Mount], stage: &Stage, backings: &[Backing]) {
    for (overlay, backing) in stage.overlays.iter().zip(backings) {
        let is_used = mounts.iter().any(|mount| Path::new(&mount.source).ends_with(&overlay.name));
        if is_used && *backing != Backing::Nothing {
            let _ = mount_remount(format!("stage/{}", overlay.name), MountFlags::empty(), "");
        }
    }
}

pub fn tmpfs(target: impl AsRef<Path>, options: &str) -> io::Result<()> {
    fs::create_dir_all(&target)?;
    doing(
        "mount a tmpfs",
        mount(
            "tmpfs",
            target.as_ref(),
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            &*CString::new(options)?,
        ),
    )
}

/// `layer` must be a path with no comma or colon in it.
pub fn overlay(lower: &Path, layer: &str, target: &str) -> io::Result<()> {
    [&format!("{layer}/upper"), &format!("{layer}/work"), target]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    // By descriptor, so that its name needs no quoting.
    let lower = File::open(lower)?;
    // The top of an overlay has the mode of its layer.
    fs::set_permissions(
        format!("{layer}/upper"),
        fs::Permissions::from_mode(lower.metadata()?.mode() | 0o700),
    )?;
    let options = format!(
        "lowerdir=/proc/self/fd/{},upperdir={layer}/upper,workdir={layer}/work,userxattr",
        lower.as_raw_fd()
    );
    Ok(mount("overlay", target, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
}

fn loopback_up() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel reads no more than one.
    let failed = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
