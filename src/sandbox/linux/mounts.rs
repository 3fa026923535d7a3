//! Builds one command's root file system.
//!
//! Earlier commands could write where the mounts go, and a running job still can, so every step
//! uses descriptors and follows no link.

use std::{
    ffi::OsStr,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, FileType, Mode as FileMode, OFlags, ResolveFlags, fstat, mkdirat, openat,
        openat2, unlinkat,
    },
    io::Errno,
    mount::{
        MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, move_mount, open_tree,
        unmount,
    },
    process::{fchdir, pivot_root},
};

use super::{
    os_result,
    plan::{MountMode, MountPlan, RootKind},
    stage::{self, GIVEN_TERMINAL, HOST_ROOT, MINIMAL_ROOT, SCRATCH},
    try_to,
};
use crate::sandbox::PathRestriction;

const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID;
const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY | NO_DEVICES;

/// Builds the root and moves this process into it, detaching the host's mounts. `terminal` is the
/// host's path of the command's terminal, if it has one.
pub fn enter(kind: &RootKind, mounts: &[MountPlan], terminal: Option<&OsStr>) -> io::Result<()> {
    let (top, root) = match kind {
        RootKind::Minimal => (MINIMAL_ROOT, minimal_root()?),
        RootKind::Host { .. } => (HOST_ROOT, try_to("mount the host's files", host_root())?),
    };
    for (number, planned) in mounts.iter().enumerate() {
        let target = planned.target.display();
        try_to(format_args!("mount {target}"), attach(root.as_fd(), planned, number))?;
    }
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    // Read-only, since root could write the kernel's settings there even with no capabilities.
    let proc_flags = flags | MountFlags::NODEV | MountFlags::RDONLY;
    try_to("mount /proc", mount("proc", format!("{top}/proc"), "proc", proc_flags, None))?;
    let options = c"newinstance,ptmxmode=0666";
    try_to("mount /dev/pts", mount("devpts", format!("{top}/dev/pts"), "devpts", flags, options))?;
    if let Some(terminal) = terminal {
        let device = clone_mount(&locate(CWD, terminal)?, libc::MOUNT_ATTR_RDONLY)?;
        try_to("mount the terminal", place(&device, &locate(&root, GIVEN_TERMINAL)?))?;
    }
    stage::tmpfs(format!("{top}/dev/shm"), "mode=1777")?;
    set_attributes(root.as_fd(), 0, libc::MOUNT_ATTR_RDONLY)?;
    fchdir(&root)?;
    try_to("change root", pivot_root(".", ".").and_then(|()| unmount(".", UnmountFlags::DETACH)))
}

/// Opens the minimal root, and prepares the scratch space that its mounts need.
fn minimal_root() -> io::Result<OwnedFd> {
    stage::tmpfs(SCRATCH, "mode=755")?;
    mkdirat(CWD, format!("{SCRATCH}/empty"), FileMode::empty())?;
    Ok(locate(CWD, MINIMAL_ROOT)?)
}

/// Mounts the host's files read-only, with only the few devices of the minimal root.
fn host_root() -> io::Result<OwnedFd> {
    let root = clone_mount(&locate(CWD, "/")?, READ_ONLY)?;
    place(&root, &locate(CWD, HOST_ROOT)?)?;
    let devices =
        clone_mount(&locate(CWD, format!("{MINIMAL_ROOT}/dev"))?, libc::MOUNT_ATTR_RDONLY)?;
    place(&devices, &locate(&root, "dev")?)?;
    Ok(root)
}

/// Makes one planned mount and its guards. `number` is unique among the command's mounts.
fn attach(root: BorrowedFd<'_>, planned: &MountPlan, number: usize) -> io::Result<()> {
    let throwaway = format!("{SCRATCH}/{number}/merged");
    let mut source = planned.source.as_os_str();
    if planned.mode == MountMode::Throwaway {
        // Where there can be no overlay, it starts empty instead.
        drop(stage::overlay(source.as_ref(), &format!("{SCRATCH}/{number}"), &throwaway));
        source = throwaway.as_ref();
    }
    let source = match locate(CWD, source) {
        // A toolchain that has been removed since the session began.
        Err(Errno::NOENT) if planned.mode == MountMode::ReadOnly => return Ok(()),
        source => source?,
    };
    let is_folder = is_folder(&source)?;
    let mounted = clone_mount(
        &source,
        if planned.mode == MountMode::ReadOnly { READ_ONLY } else { NO_DEVICES },
    )?;
    place(&mounted, &mount_point(root, planned.target.as_ref(), is_folder)?)?;
    for (path, guard) in &planned.guards {
        let target = match locate(&mounted, path) {
            // A path that is gone, or inaccessible even with every capability, needs no guard.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => continue,
            target => target?,
        };
        let cover = match guard {
            PathRestriction::Pin => clone_mount(&target, 0)?,
            PathRestriction::ReadOnly => clone_mount(&target, READ_ONLY)?,
            // A device on a mount that allows none cannot be opened, even by root.
            PathRestriction::Hide if !self::is_folder(&target)? => {
                clone_mount(&locate(CWD, "/dev/null")?, READ_ONLY)?
            }
            PathRestriction::Hide => {
                clone_mount(&locate(CWD, format!("{SCRATCH}/empty"))?, READ_ONLY)?
            }
        };
        place(&cover, &target)?;
    }
    Ok(())
}

/// Opens `path` with `O_PATH`. A link at the end is opened itself, and any other link is an error.
fn locate(from: impl AsFd, path: impl AsRef<OsStr>) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(from, path.as_ref(), flags, FileMode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn is_folder(fd: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode).is_dir())
}

/// Opens `target` under `root`, creating what is missing and replacing an entry of the wrong type.
/// Such an entry can be only in the private `/tmp` or home folder.
fn mount_point(root: BorrowedFd<'_>, target: &Path, ends_in_folder: bool) -> io::Result<OwnedFd> {
    let mut here = root.try_clone_to_owned()?;
    let mut names = target.iter().skip(1).peekable();
    while let Some(name) = names.next() {
        let wants_folder = ends_in_folder || names.peek().is_some();
        match locate(&here, name).and_then(|found| Ok((is_folder(&found)?, found))) {
            Ok((is_folder, found)) if is_folder == wants_folder => {
                here = found;
                continue;
            }
            Ok((true, _)) => unlinkat(&here, name, AtFlags::REMOVEDIR)?,
            Ok((false, _)) => unlinkat(&here, name, AtFlags::empty())?,
            Err(_) => {}
        }
        let made = if wants_folder {
            mkdirat(&here, name, FileMode::from(0o755))
        } else {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            openat(&here, name, flags, FileMode::from(0o600)).map(drop)
        };
        here = match made {
            // Another command may be starting too.
            Ok(()) | Err(Errno::EXIST) => locate(&here, name)?,
            Err(error) => return Err(error.into()),
        };
    }
    Ok(here)
}

/// Returns a detached copy of the mount tree at `source`, with `attributes` set.
fn clone_mount(source: &OwnedFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = open_tree(source, "", flags)?;
    set_attributes(copy.as_fd(), libc::AT_RECURSIVE, attributes).map(|()| copy)
}

fn place(mount: &OwnedFd, target: &OwnedFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", target, "", flags)
}

/// Sets `MOUNT_ATTR_*` attributes on the mount at `path` and on all mounts below it.
pub fn restrict_at(path: &Path, attributes: u64) -> io::Result<()> {
    set_attributes(locate(CWD, path)?.as_fd(), libc::AT_RECURSIVE, attributes)
}

fn set_attributes(mount: BorrowedFd<'_>, flags: libc::c_int, attributes: u64) -> io::Result<()> {
    // A private mount takes no new ones from the host, which would arrive writable.
    let change = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE as _,
        userns_fd: 0,
    };
    let flags = flags | libc::AT_EMPTY_PATH;
    let size = size_of_val(&change);
    let fd = mount.as_raw_fd();
    // SAFETY: the kernel reads a C string and one `mount_attr`, both of which outlive the call.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size) };
    try_to("restrict a mount (Linux 5.12 is needed)", os_result(result).map(drop))
}
