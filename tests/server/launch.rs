//! Starts a program as if on another system, by refusing or faking the system calls that differ there.

use std::{os::unix::process::CommandExt, process::Command};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM, c_long,
    sock_filter,
};
use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_no_new_privs,
};

const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

/// What Docker's default profile refuses a container that has the default capabilities.
const REFUSED_BY_DOCKER: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_clock_settime,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_get_mempolicy,
    libc::SYS_init_module,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kcmp,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_move_pages,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pivot_root,
    libc::SYS_process_madvise,
    libc::SYS_quotactl,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_set_mempolicy,
    libc::SYS_setdomainname,
    libc::SYS_sethostname,
    libc::SYS_setns,
    libc::SYS_settimeofday,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
    libc::SYS_vhangup,
];

const KEPT_BY_DOCKER: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// `traits` is a list with commas in it.
pub fn run(traits: &str, command: &[String]) -> ! {
    set_no_new_privs(true).unwrap();
    for name in traits.split(',') {
        match name {
            "docker" => {
                drop_capabilities_as_docker_does();
                answer(REFUSED_BY_DOCKER, EPERM);
                answer(&[libc::SYS_clone3], ENOSYS);
                refuse_flags(libc::SYS_clone, NEW_NAMESPACES);
            }
            // AppArmor lets a program make a user namespace, in which it can then do nothing.
            "ubuntu" => answer(&[libc::SYS_mount], libc::EACCES),
            "no-landlock" => answer(&[libc::SYS_landlock_create_ruleset], ENOSYS),
            "listener-taken" => take_the_listener(),
            // These succeed and do nothing.
            "broken-landlock" => answer(&[libc::SYS_landlock_restrict_self], 0),
            "broken-shutdown" => answer(&[libc::SYS_shutdown], 0),
            _ => panic!("no system has the trait {name}"),
        }
    }
    panic!("cannot run {}: {}", command[0], Command::new(&command[0]).args(&command[1..]).exec())
}

fn drop_capabilities_as_docker_does() {
    if capabilities(None).unwrap().effective.contains(CapabilitySet::SETPCAP) {
        for capability in CapabilitySet::all().difference(KEPT_BY_DOCKER).iter_names() {
            let _ = remove_capability_from_bounding_set(capability.1);
        }
    }
}

fn answer(calls: &[c_long], errno: i32) {
    let mut program = vec![load(0)];
    for &call in calls {
        program.extend([skip_unless(BPF_JEQ, call as u32, 1), fail(errno)]);
    }
    install(program, 0);
}

fn refuse_flags(call: c_long, flags: i32) {
    let first_argument = std::mem::offset_of!(libc::seccomp_data, args) as u32;
    let (is_call, has_flags) =
        (skip_unless(BPF_JEQ, call as u32, 3), skip_unless(BPF_JSET, flags as u32, 1));
    install(vec![load(0), is_call, load(first_argument), has_flags, fail(EPERM)], 0);
}

fn take_the_listener() {
    let listener = install(Vec::new(), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: this only keeps the descriptor open in the next program.
    assert_eq!(unsafe { libc::fcntl(listener, libc::F_SETFD, 0) }, 0);
}

fn install(mut program: Vec<sock_filter>, flags: libc::c_ulong) -> i32 {
    program.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the kernel only reads the program.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    assert!(result >= 0, "{}", std::io::Error::last_os_error());
    result as i32
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn skip_unless(test: u32, value: u32, count: u8) -> sock_filter {
    sock_filter { jf: count, ..step(BPF_JMP | test | BPF_K, value) }
}

fn fail(errno: i32) -> sock_filter {
    step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32)
}
