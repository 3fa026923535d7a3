//! The file broker, through which weir opens, changes and connects on behalf of a sandboxed
//! command.
//!
//! A seccomp filter stops each such system call and hands it over. The broker copies its arguments
//! once, resolves the path as the command would, asks the [`Supervisor`], and makes the call
//! itself. The command's own call continues only if Landlock enforces the same answer, or if the
//! answer depends on no argument in memory. So a command gains nothing by changing a path after it
//! was checked. Landlock forbids the command every other write, in case a call gets past the
//! filter.
//!
//! To *pin* a file here is to open it with `O_PATH`, so that later steps act on that same file
//! whatever happens to its name. A *channel* is a named pipe or a Unix socket. *Own* means created
//! by the sandbox's commands.

mod attributes;
mod caller;
mod devices;
pub(super) mod filter;
mod host_request;
mod host_sockets;
mod limits;
mod listener;
mod nameless;
mod names;
mod open;
mod processes;
mod processors;
mod reading;
mod request;
mod resolve;
mod shared_memory;
mod sharing;
mod sockets;
mod spare_sockets;
mod workers;

use std::{
    collections::{BTreeSet, HashSet},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use rustix::{
    fs::{AtFlags, StatxFlags, statat, statx},
    io::Errno,
};

pub use attributes::own_umask;
pub use sharing::{HostResources, HostSharing};
pub use workers::BrokerWorkers;

use super::{
    areas::{FileArea, FileAreas},
    os_result,
    routing::ConnectionRouter,
    wire,
};
use crate::{
    config::SandboxLimits,
    sandbox::{BlockedAction, FileOperation, NotPerformed, Supervisor, TemporaryFiles},
    sync::Locked,
};
use caller::{CallingThread, ThreadHandles};
use host_request::HostRequest;
use limits::TemporaryUsage;
use listener::{Notification, SyscallListener, SyscallReply};
use request::Syscall;
use resolve::ResolvedEntry;

/// Locked from resolving a path until it has been changed, so that no command can move a folder
/// while another's change is being checked.
static CHANGE_LOCK: Mutex<()> = Mutex::new(());

/// The state that all brokers of one sandbox have in common.
pub struct CommonBrokerState {
    /// Where any command has something mounted. Renaming a folder above would give the mount
    /// another path.
    mount_points: Mutex<BTreeSet<PathBuf>>,
    /// The named pipes and sockets that commands have made. Any other leads to a process of the
    /// host.
    own_channels: Mutex<HashSet<ChannelId>>,
    temporary_files: TemporaryFiles,
    temporary_use: Mutex<TemporaryUsage>,
}

impl CommonBrokerState {
    /// Creates the state for a new sandbox, whose `temporary_files` are still empty.
    pub fn new(temporary_files: TemporaryFiles) -> Self {
        Self {
            mount_points: Mutex::default(),
            own_channels: Mutex::default(),
            temporary_use: TemporaryUsage::of_empty(&temporary_files).into(),
            temporary_files,
        }
    }
}

/// Runs `work` while no broker changes files. Use it for a path that a running command could
/// otherwise swap for a link.
pub fn while_no_command_changes_files<T>(work: impl FnOnce() -> T) -> T {
    let _lock = CHANGE_LOCK.locked();
    work()
}

/// Identifies a channel by device, inode and birth time, since inode numbers are soon reused.
type ChannelId = (u32, u32, u64, i64, u32);

/// Everything that the broker of one command is started with.
pub struct BrokerSetup {
    pub areas: FileAreas,
    pub common: Arc<CommonBrokerState>,
    pub supervisor: Arc<dyn Supervisor>,
    pub router: ConnectionRouter,
    pub limits: SandboxLimits,
    /// Present if the command has no namespaces.
    pub sharing: Option<HostSharing>,
}

/// The broker of one command, shared by the worker threads that answer its system calls.
///
/// Its methods are spread over this module's files, by the kind of call that they handle.
struct Broker {
    listener: SyscallListener,
    /// The command's root folder. Whatever is opened for the command is reached from here, through
    /// its own mounts.
    root: OwnedFd,
    areas: FileAreas,
    common: Arc<CommonBrokerState>,
    supervisor: Arc<dyn Supervisor>,
    router: ConnectionRouter,
    limits: SandboxLimits,
    sharing: Option<HostSharing>,
    started_at: std::time::SystemTime,
    procfs_device: OnceLock<Option<u64>>,
    /// The thread that last set a umask, and to what. Until one sets another, each has weir's own.
    last_umask: Mutex<Option<(u32, u32)>>,
    /// The file that the last call opened for writing. It is kept only on systems where looking up
    /// a descriptor's flags is slow.
    just_opened_to_write: Mutex<Option<rustix::fs::Stat>>,
    handles: ThreadHandles,
}

/// Starts the broker of one command, which will send its seccomp listener and its root folder over
/// `handover`.
pub fn start(handover: UnixStream, setup: BrokerSetup) -> io::Result<BrokerWorkers> {
    let BrokerSetup { areas, common, supervisor, router, limits, sharing } = setup;
    common.mount_points.locked().extend(areas.mount_points().map(Path::to_owned));
    BrokerWorkers::start(move || {
        let ((), descriptors) = wire::receive::<()>(&handover)?;
        let [listener, root] = descriptors.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
        let broker = Arc::new(Broker {
            listener: SyscallListener::new(listener),
            root,
            areas,
            common,
            supervisor,
            router,
            limits,
            sharing,
            started_at: std::time::SystemTime::now(),
            procfs_device: OnceLock::new(),
            last_umask: Mutex::default(),
            just_opened_to_write: Mutex::default(),
            handles: ThreadHandles::default(),
        });
        broker.router.runtime.spawn(limits::enforce(Arc::downgrade(&broker)));
        Ok(broker)
    })
}

impl Broker {
    /// Reads one stopped system call, handles it and replies.
    fn serve(
        &self,
        notification: &Notification,
        processor: Option<usize>,
        before_waiting: &dyn Fn(),
    ) {
        let caller =
            CallingThread::new(notification, &self.listener, &self.handles, before_waiting);
        let response =
            Syscall::read(notification, &caller).and_then(|request| self.handle(&caller, &request));
        self.listener.respond(notification, processor, response);
    }

    fn handle(&self, caller: &CallingThread<'_>, request: &Syscall) -> io::Result<SyscallReply> {
        if !matches!(request, Syscall::SetAttributeOfFile { .. }) {
            *self.just_opened_to_write.locked() = None;
        }
        match request {
            Syscall::Open { path, flags, mode } => self.open(caller, path, *flags, *mode),
            Syscall::Truncate { path, length } => self.truncate(caller, path, *length),
            Syscall::Create { path, kind } => self.create(caller, path, kind),
            Syscall::Remove { path, flags } => self.remove(caller, path, *flags),
            Syscall::Rename { from, to, flags } => self.rename(caller, from, to, *flags),
            Syscall::Link { from, to } => self.link(caller, from, to),
            Syscall::SetAttribute { path, attribute } => {
                self.set_attribute(caller, path, attribute)
            }
            Syscall::Bind { socket, address } => self.bind(caller, *socket, address),
            Syscall::Connect { socket, address } => self.connect(caller, *socket, address),
            Syscall::SetUmask(mask) => Ok(self.record_umask(caller, *mask)),
            Syscall::SetAttributeOfFile { descriptor, attribute } => {
                self.set_on_file(caller, *descriptor, attribute)
            }
            Syscall::MakeUserNamespace => {
                self.supervisor.report_blocked(BlockedAction::UserNamespace);
                Err(Errno::PERM.into())
            }
            Syscall::OnTheHost(request) => self.handle_host_request(caller, request),
            Syscall::Execute(path) => self.execute(caller, path.clone()),
            Syscall::Watch { events, path, mask } => self.watch(caller, *events, path, *mask),
        }
    }

    fn handle_host_request(
        &self,
        caller: &CallingThread<'_>,
        request: &HostRequest,
    ) -> io::Result<SyscallReply> {
        match *request {
            HostRequest::MakeSocket { family, kind, protocol } => {
                self.make_socket(caller, family, kind, protocol)
            }
            HostRequest::Listen { socket, backlog } => self.listen(caller, socket, backlog),
            HostRequest::AffectProcess { target, has_effect } => {
                self.affect_process(target, has_effect)
            }
            HostRequest::GetObject { kind, key, size, flags } => {
                self.get_object(kind, key, size, flags)
            }
            HostRequest::UseObject { kind, id } => self.use_object(kind, id),
        }
    }

    /// Runs `attempt` while no other change is under way. The lock is released during each approval
    /// prompt, after which `attempt` runs again.
    fn exclusively<T>(
        &self,
        caller: &CallingThread<'_>,
        mut attempt: impl FnMut() -> Result<T, NotPerformed>,
    ) -> io::Result<T> {
        self.with_prompts(caller, || while_no_command_changes_files(&mut attempt))
    }

    /// Runs `attempt`, and runs it again after each approval prompt that it raises.
    fn with_prompts<T>(
        &self,
        caller: &CallingThread<'_>,
        mut attempt: impl FnMut() -> Result<T, NotPerformed>,
    ) -> io::Result<T> {
        loop {
            match attempt() {
                Ok(done) => return Ok(done),
                Err(NotPerformed::Failed(error)) => return Err(error),
                Err(NotPerformed::NeedsApproval(ask)) => {
                    caller.prepare_to_wait();
                    ask();
                    caller.check_still_waiting()?;
                }
            }
        }
    }

    /// Returns the path on the host that a change to `entry` would affect, or `None` if the change
    /// would not last, as in `/tmp`. If `entry` is not writable, reports that and fails.
    fn path_to_change(&self, entry: &ResolvedEntry) -> io::Result<Option<PathBuf>> {
        let path = entry.path()?;
        let area = self.areas.area_of(path);
        match area {
            FileArea::Scratch => Ok(None),
            FileArea::Persistent(on_host) => Ok(Some(on_host)),
            FileArea::Mirrored => Ok(Some(path.into())),
            FileArea::Layered { ref upper }
                if area.is_sandbox_file(path) || self.supervisor.may_change_privately(path) =>
            {
                Ok(upper.clone())
            }
            FileArea::ReadOnly | FileArea::Layered { .. } => {
                self.note_outside_write(entry, path);
                Err(Errno::ROFS.into())
            }
        }
    }

    /// Carries out an operation on one entry, through the supervisor unless it is in scratch space.
    fn change(
        &self,
        entry: &ResolvedEntry,
        operation: fn(&Path) -> FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed> {
        match self.path_to_change(entry)? {
            Some(path) => self.supervisor.change(operation(&path), carry_out),
            None => Ok(self.change_scratch_space(entry, operation(entry.path()?), carry_out)?),
        }
    }

    fn is_in_procfs(&self, found: &rustix::fs::Stat) -> bool {
        let look_up = || Some(statat(&self.root, "proc", AtFlags::empty()).ok()?.st_dev);
        *self.procfs_device.get_or_init(look_up) == Some(found.st_dev)
    }

    fn record_own_channel(&self, entry: &ResolvedEntry) -> io::Result<()> {
        let id = channel_id(entry.pin()?)?;
        self.common.own_channels.locked().insert(id);
        Ok(())
    }

    /// Pins a named pipe or a socket, unless a process outside the sandbox may be at its other end.
    fn pin_own_channel(&self, entry: &ResolvedEntry) -> io::Result<OwnedFd> {
        let pinned = entry.pin()?;
        self.check_own_channel(&pinned, entry.path()?).map(|()| pinned)
    }

    fn check_own_channel(&self, pinned: &OwnedFd, path: &Path) -> io::Result<()> {
        if self.areas.area_of(path).is_sandbox_file(path)
            || self.common.own_channels.locked().contains(&channel_id(pinned)?)
        {
            return Ok(());
        }
        self.supervisor.report_blocked(BlockedAction::HostChannel(path));
        Err(Errno::ACCESS.into())
    }
}

fn channel_id(pinned: impl AsFd) -> io::Result<ChannelId> {
    let found = statx(pinned, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
    let born = found.stx_btime;
    Ok((found.stx_dev_major, found.stx_dev_minor, found.stx_ino, born.tv_sec, born.tv_nsec))
}
