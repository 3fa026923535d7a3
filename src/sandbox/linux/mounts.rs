//! Building one command's root. Earlier commands could write where the mounts go, and a job still
//! can, so every step goes by descriptor and follows no link.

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
    doing,
    plan::{Mode, Mount, Root},
    stage::{self, MACHINE, ROOT, SCRATCH},
};
use crate::sandbox::Guard;

const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID;
const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY | NO_DEVICES;

/// Leaves the process in the new root, with the host's mounts gone.
pub fn enter(kind: &Root, mounts: &[Mount]) -> io::Result<()> {
    let (top, root) = match kind {
        Root::Skeleton => (ROOT, skeleton()?),
        Root::Machine { .. } => (MACHINE, doing("mount the machine's files", machine())?),
    };
    for (number, planned) in mounts.iter().enumerate() {
        doing(
            format_args!("mount {}", planned.target.display()),
            attach(root.as_fd(), planned, number),
        )?;
    }
    let special = MountFlags::NOSUID | MountFlags::NOEXEC;
    // Read-only, since root could write the kernel's settings there even with no capabilities.
    doing(
        "mount /proc",
        mount(
            "proc",
            format!("{top}/proc"),
            "proc",
            special | MountFlags::NODEV | MountFlags::RDONLY,
            None,
        ),
    )?;
    doing(
        "mount /dev/pts",
        mount("devpts", format!("{top}/dev/pts"), "devpts", special, c"newinstance,ptmxmode=0666"),
    )?;
    stage::tmpfs(format!("{top}/dev/shm"), "mode=1777")?;
    set_attributes(root.as_fd(), 0, libc::MOUNT_ATTR_RDONLY)?;
    fchdir(&root)?;
    doing("change root", pivot_root(".", ".").and_then(|()| unmount(".", UnmountFlags::DETACH)))
}

fn skeleton() -> io::Result<OwnedFd> {
    stage::tmpfs(SCRATCH, "mode=755")?;
    mkdirat(CWD, format!("{SCRATCH}/empty"), FileMode::empty())?;
    Ok(locate(CWD, ROOT.as_ref())?)
}

/// The host's files, read-only, with the few devices of the skeleton.
fn machine() -> io::Result<OwnedFd> {
    let root = copy_of(&locate(CWD, "/".as_ref())?, READ_ONLY)?;
    place(&root, &locate(CWD, MACHINE.as_ref())?)?;
    let devices = copy_of(&locate(CWD, format!("{ROOT}/dev").as_ref())?, libc::MOUNT_ATTR_RDONLY)?;
    place(&devices, &locate(root.as_fd(), "dev".as_ref())?)?;
    Ok(root)
}

fn attach(root: BorrowedFd<'_>, planned: &Mount, number: usize) -> io::Result<()> {
    let throwaway = format!("{SCRATCH}/{number}/merged");
    if planned.mode == Mode::Throwaway {
        // Where there can be no overlay, it starts empty instead.
        drop(stage::overlay(planned.source.as_ref(), &format!("{SCRATCH}/{number}"), &throwaway));
    }
    let source = match locate(
        CWD,
        if planned.mode == Mode::Throwaway { throwaway.as_ref() } else { &planned.source },
    ) {
        // A toolchain that has been removed since the session began.
        Err(Errno::NOENT) if planned.mode == Mode::ReadOnly => return Ok(()),
        source => source?,
    };
    let is_folder = is_folder(&source)?;
    let mounted =
        copy_of(&source, if planned.mode == Mode::ReadOnly { READ_ONLY } else { NO_DEVICES })?;
    place(&mounted, &mount_point(root, planned.target.as_ref(), is_folder)?)?;
    for (path, guard) in &planned.guards {
        let target = match locate(mounted.as_fd(), path) {
            // What is gone, or out of reach even with every capability, needs no guard.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => continue,
            target => target?,
        };
        let cover = match guard {
            Guard::Pin => copy_of(&target, 0)?,
            Guard::ReadOnly => copy_of(&target, READ_ONLY)?,
            // A device on a mount that allows none cannot be opened, even by root.
            Guard::Hide if !self::is_folder(&target)? => {
                copy_of(&locate(CWD, "/dev/null".as_ref())?, READ_ONLY)?
            }
            Guard::Hide => copy_of(&locate(CWD, format!("{SCRATCH}/empty").as_ref())?, READ_ONLY)?,
        };
        place(&cover, &target)?;
    }
    Ok(())
}

/// A link at the end of `path` is itself what is found.
fn locate(from: BorrowedFd<'_>, path: &OsStr) -> rustix::io::Result<OwnedFd> {
    openat2(
        from,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        FileMode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

fn is_folder(fd: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode).is_dir())
}

/// Makes what is missing of `target`. Only in the private `/tmp` and home can something else be in the way.
fn mount_point(root: BorrowedFd<'_>, target: &Path, ends_in_folder: bool) -> io::Result<OwnedFd> {
    let mut here = root.try_clone_to_owned()?;
    let mut names = target.iter().skip(1).peekable();
    while let Some(name) = names.next() {
        let wants_folder = ends_in_folder || names.peek().is_some();
        match locate(here.as_fd(), name).and_then(|found| Ok((is_folder(&found)?, found))) {
            Ok((is_folder, found)) if is_folder == wants_folder => {
                here = found;
                continue;
            }
            Ok((is_folder, _)) => unlinkat(
                &here,
                name,
                if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() },
            )?,
            Err(_) => {}
        }
        let made = if wants_folder {
            mkdirat(&here, name, FileMode::from(0o755))
        } else {
            openat(
                &here,
                name,
                OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                FileMode::from(0o600),
            )
            .map(drop)
        };
        // Another command may be starting too.
        here = made
            .or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
            .and_then(|()| locate(here.as_fd(), name))?;
    }
    Ok(here)
}

fn copy_of(source: &OwnedFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = open_tree(source, "", flags)?;
    set_attributes(copy.as_fd(), libc::AT_RECURSIVE, attributes).map(|()| copy)
}

fn place(mount: &OwnedFd, target: &OwnedFd) -> rustix::io::Result<()> {
    move_mount(
        mount,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )
}

pub fn restrict_at(path: &Path, attributes: u64) -> io::Result<()> {
    set_attributes(locate(CWD, path.as_os_str())?.as_fd(), libc::AT_RECURSIVE, attributes)
}

fn set_attributes(mount: BorrowedFd<'_>, flags: libc::c_int, attributes: u64) -> io::Result<()> {
    // A private mount takes no new ones from the host, which would arrive writable.
    let change = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE as _,
        userns_fd: 0,
    };
    // SAFETY: the kernel reads a C string and one `mount_attr`, both of which outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags | libc::AT_EMPTY_PATH,
            &change,
            size_of_val(&change),
        )
    };
    if result == 0 {
        Ok(())
    } else {
        doing("restrict a mount (Linux 5.12 is needed)", Err(io::Error::last_os_error()))
    }
}
