//! Running a test again in namespaces of its own, where the network is only loopback and the name
//! server is the test's.

use std::{
    env, fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
    thread,
};

use rustix::{
    mount::{MountPropagationFlags, mount_bind, mount_change},
    process::{getegid, geteuid},
    thread::{UnshareFlags, unshare_unsafe},
};

use super::{servers, world};

const NOBODY: u32 = 65534;
const INSIDE: &str = "WEIR_TEST_ISOLATED";

#[derive(Clone, Copy, PartialEq)]
pub enum As {
    Root,
    OrdinaryUser,
}

pub fn isolated(who: As, test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        if who == As::OrdinaryUser && geteuid().is_root() {
            // SAFETY: none of these touches memory.
            assert!(unsafe {
                libc::setgroups(0, std::ptr::null()) == 0
                    && libc::setgid(NOBODY) == 0
                    && libc::setuid(NOBODY) == 0
            });
        }
        assert_eq!(geteuid().is_root(), who == As::Root);
        return test();
    }
    // Copies, since an ordinary user may not be able to reach the build folder.
    let shared = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    fs::create_dir(shared.path().join("examples")).unwrap();
    for (binary, name) in [(world::binary(), "weir"), (servers::binary(), "examples/test-server")] {
        fs::hard_link(&binary, shared.path().join(name))
            .or_else(|_| fs::copy(&binary, shared.path().join(name)).map(drop))
            .unwrap();
    }
    let settings = [
        ("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ("hosts", "127.0.0.1 localhost inward.test\n"),
    ];
    for (name, content) in &settings {
        fs::write(shared.path().join(name), content).unwrap();
    }

    let mut again = Command::new(env::current_exe().unwrap());
    again
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .current_dir(shared.path());
    again
        .env(INSIDE, "1")
        .env(world::BINARY, shared.path().join("weir"))
        .env("PATH", "/usr/bin:/bin");
    // SAFETY: the child has one thread, and the C library makes allocating after a fork safe.
    unsafe { again.pre_exec(move || enter(who, &settings.map(|(name, _)| name))) };
    let output = again.output().expect("these tests need user namespaces");
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
}

/// Runs a test with a scratch folder in place of `/tmp`, so that a hole in the sandbox could not harm the real one.
pub fn with_scratch_tmp(test: impl FnOnce()) {
    isolated(As::Root, || {
        let binaries = env::current_dir().unwrap();
        fs::create_dir("tmp").unwrap();
        if let Ok(inner) = binaries.strip_prefix("/tmp") {
            let same_place = binaries.join("tmp").join(inner);
            fs::create_dir_all(&same_place).unwrap();
            mount_bind(&binaries, &same_place).unwrap();
        }
        fs::set_permissions("tmp", std::os::unix::fs::PermissionsExt::from_mode(0o1777)).unwrap();
        rustix::mount::mount_bind_recursive("tmp", "/tmp").unwrap();
        test();
    });
}

fn enter(who: As, settings: &[&str]) -> io::Result<()> {
    let (uid, gid) = (geteuid(), getegid().as_raw());
    if !uid.is_root() {
        // SAFETY: the table of descriptors is not among what is unshared.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
        let inside = if who == As::Root { 0 } else { 1000 };
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{inside} {} 1", uid.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{inside} {gid} 1"))?;
    }
    // SAFETY: as above.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    settings.iter().try_for_each(|name| mount_bind(*name, format!("/etc/{name}")))?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    let socket = std::net::UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel reads no more than one.
    let is_up = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        (request.ifr_name[0], request.ifr_name[1], request.ifr_ifru.ifru_flags) =
            (b'l' as _, b'o' as _, libc::IFF_UP as _);
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) == 0
    };
    if is_up { Ok(()) } else { Err(io::Error::last_os_error()) }
}
