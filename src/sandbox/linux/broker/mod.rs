//! The file broker: weir opens, changes and connects on behalf of a confined command.
//!
//! A seccomp filter stops each such system call and hands it over. The broker copies its arguments once, resolves the
//! path as the command would, asks the [`Supervisor`], and makes the call itself. The command's own call goes on only
//! where Landlock backs the answer, or where it rests on no argument in memory, so there is nothing to gain by changing a path after it
//! was checked. Landlock forbids the command every other write, in case a call gets past the filter.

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
pub use sharing::{Neighbours, Sharing};
pub use workers::Workers;

use super::{
    areas::{Area, Areas},
    routing::Router,
    wire,
};
use crate::{
    config::Limits,
    sandbox::{Halt, Incident, Operation, Supervisor, TemporaryFiles},
    sync::Locked,
};
use caller::{Caller, Handles};
use host_request::HostRequest;
use limits::TemporaryUse;
use listener::{Listener, Notification, Response};
use request::Request;
use resolve::Entry;

/// Held from resolving a path until it has been changed, so that no command moves a folder under another's check.
static CHANGING: Mutex<()> = Mutex::new(());

/// What the brokers of one sandbox have in common.
pub struct Commons {
    /// Where any command has something mounted. Renaming a folder above would give the mount another path.
    mount_points: Mutex<BTreeSet<PathBuf>>,
    /// The named pipes and sockets that commands have made. Any other leads to a process of the host.
    own_channels: Mutex<HashSet<ChannelId>>,
    temporary_files: TemporaryFiles,
    temporary_use: Mutex<TemporaryUse>,
}

impl Commons {
    pub fn new(temporary_files: TemporaryFiles) -> Self {
        Self {
            mount_points: Mutex::default(),
            own_channels: Mutex::default(),
            temporary_use: TemporaryUse::of_empty(&temporary_files).into(),
            temporary_files,
        }
    }
}

/// For weir's own use of a path that a running command could otherwise swap for a link.
pub fn while_no_command_changes_files<T>(work: impl FnOnce() -> T) -> T {
    let _alone = CHANGING.locked();
    work()
}

/// The device, inode and birth time, since an inode's number is soon used again.
type ChannelId = (u32, u32, u64, i64, u32);

/// What the broker of one command is started with.
pub struct Duties {
    pub areas: Areas,
    pub commons: Arc<Commons>,
    pub supervisor: Arc<dyn Supervisor>,
    pub router: Router,
    pub limits: Limits,
    /// Given where the command has no namespaces.
    pub sharing: Option<Sharing>,
}

/// The broker of one command.
struct Broker {
    listener: Listener,
    /// The command's root folder. Whatever is opened for the command is reached from here, through its own mounts.
    root: OwnedFd,
    areas: Areas,
    commons: Arc<Commons>,
    supervisor: Arc<dyn Supervisor>,
    router: Router,
    limits: Limits,
    sharing: Option<Sharing>,
    began: std::time::SystemTime,
    procfs_device: OnceLock<Option<u64>>,
    /// The thread that last set a umask, and to what. Until one sets another, each has weir's own.
    last_umask: Mutex<Option<(u32, u32)>>,
    /// The file that the last call opened for writing, where looking up a descriptor's flags is slow.
    just_opened_to_write: Mutex<Option<rustix::fs::Stat>>,
    handles: Handles,
}

/// Starts serving the command whose init will send its listener and its root over `handover`.
pub fn start(handover: UnixStream, duties: Duties) -> io::Result<Workers> {
    let Duties { areas, commons, supervisor, router, limits, sharing } = duties;
    commons.mount_points.locked().extend(areas.mount_points().map(Path::to_owned));
    Workers::start(move || {
        let ((), descriptors) = wire::receive::<()>(&handover)?;
        let [listener, root] = descriptors.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
        let broker = Arc::new(Broker {
            listener: Listener::new(listener),
            root,
            areas,
            commons,
            supervisor,
            router,
            limits,
            sharing,
            began: std::time::SystemTime::now(),
            procfs_device: OnceLock::new(),
            last_umask: Mutex::default(),
            just_opened_to_write: Mutex::default(),
            handles: Handles::default(),
        });
        broker.router.runtime.spawn(limits::enforce(Arc::downgrade(&broker)));
        Ok(broker)
    })
}

impl Broker {
    fn serve(
        &self,
        notification: &Notification,
        processor: Option<usize>,
        before_waiting: &dyn Fn(),
    ) {
        let caller = Caller::new(notification, &self.listener, &self.handles, before_waiting);
        let response =
            Request::read(notification, &caller).and_then(|request| self.answer(&caller, &request));
        self.listener.respond(notification, processor, response);
    }

    fn answer(&self, caller: &Caller<'_>, request: &Request) -> io::Result<Response> {
        if !matches!(request, Request::SetAttributeOfFile { .. }) {
            *self.just_opened_to_write.locked() = None;
        }
        match request {
            Request::Open { path, flags, mode } => self.open(caller, path, *flags, *mode),
            Request::Truncate { path, length } => self.truncate(caller, path, *length),
            Request::Create { path, kind } => self.create(caller, path, kind),
            Request::Remove { path, flags } => self.remove(caller, path, *flags),
            Request::Rename { from, to, flags } => self.rename(caller, from, to, *flags),
            Request::Link { from, to } => self.link(caller, from, to),
            Request::SetAttribute { path, attribute } => self.set(caller, path, attribute),
            Request::Bind { socket, address } => self.bind(caller, *socket, address),
            Request::Connect { socket, address } => self.connect(caller, *socket, address),
            Request::SetUmask(mask) => Ok(self.note_umask(caller, *mask)),
            Request::SetAttributeOfFile { descriptor, attribute } => {
                self.set_on_file(caller, *descriptor, attribute)
            }
            Request::MakeUserNamespace => {
                self.supervisor.note(Incident::UserNamespace);
                Err(Errno::PERM.into())
            }
            Request::OnTheHost(request) => self.answer_on_the_host(caller, request),
            Request::Execute(path) => self.execute(caller, path.clone()),
            Request::Watch { events, path, mask } => self.watch(caller, *events, path, *mask),
        }
    }

    fn answer_on_the_host(
        &self,
        caller: &Caller<'_>,
        request: &HostRequest,
    ) -> io::Result<Response> {
        match *request {
            HostRequest::MakeSocket { family, kind, protocol } => {
                self.make_socket(caller, family, kind, protocol)
            }
            HostRequest::Listen { socket, backlog } => self.listen(caller, socket, backlog),
            HostRequest::ReachProcess { addressee, is_felt } => {
                self.reach_process(addressee, is_felt)
            }
            HostRequest::GetObject { kind, key, size, flags } => {
                self.get_object(kind, key, size, flags)
            }
            HostRequest::UseObject { kind, id } => self.use_object(kind, id),
        }
    }

    /// Runs `attempt` while no other change is under way, and again after each question that it raises.
    fn exclusively<T>(
        &self,
        caller: &Caller<'_>,
        mut attempt: impl FnMut() -> Result<T, Halt>,
    ) -> io::Result<T> {
        self.patiently(caller, || while_no_command_changes_files(&mut attempt))
    }

    /// Runs `attempt`, and again after each question that it raises.
    fn patiently<T>(
        &self,
        caller: &Caller<'_>,
        mut attempt: impl FnMut() -> Result<T, Halt>,
    ) -> io::Result<T> {
        loop {
            match attempt() {
                Ok(done) => return Ok(done),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Question(ask)) => {
                    caller.is_about_to_wait();
                    ask();
                    caller.check_still_waiting()?;
                }
            }
        }
    }

    /// The host's path for an entry that the command wants to change. There is none in scratch space, such as `/tmp`.
    fn path_to_change(&self, entry: &Entry) -> io::Result<Option<PathBuf>> {
        let path = entry.path()?;
        let area = self.areas.of(path);
        match area {
            Area::Scratch => Ok(None),
            Area::Lasting(on_host) => Ok(Some(on_host)),
            Area::Mirrored => Ok(Some(path.into())),
            Area::Layered { ref upper }
                if area.holds_own(path) || self.supervisor.may_change_privately(path) =>
            {
                Ok(upper.clone())
            }
            Area::ReadOnly | Area::Layered { .. } => {
                self.note_outside_write(entry, path);
                Err(Errno::ROFS.into())
            }
        }
    }

    /// Carries out an operation on one entry, through the supervisor unless it is in scratch space.
    fn change(
        &self,
        entry: &Entry,
        operation: fn(&Path) -> Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt> {
        match self.path_to_change(entry)? {
            Some(path) => self.supervisor.change(operation(&path), carry_out),
            None => Ok(self.change_scratch_space(entry, operation(entry.path()?), carry_out)?),
        }
    }

    fn is_in_procfs(&self, found: &rustix::fs::Stat) -> bool {
        let look_up = || Some(statat(&self.root, "proc", AtFlags::empty()).ok()?.st_dev);
        *self.procfs_device.get_or_init(look_up) == Some(found.st_dev)
    }

    fn note_own_channel(&self, entry: &Entry) -> io::Result<()> {
        let id = channel_id(entry.pin()?)?;
        self.commons.own_channels.locked().insert(id);
        Ok(())
    }

    /// Pins a named pipe or a socket, unless a process outside the sandbox may be at its other end.
    fn pin_own_channel(&self, entry: &Entry) -> io::Result<OwnedFd> {
        let pinned = entry.pin()?;
        self.check_own_channel(&pinned, entry.path()?).map(|()| pinned)
    }

    fn check_own_channel(&self, pinned: &OwnedFd, path: &Path) -> io::Result<()> {
        if self.areas.of(path).holds_own(path)
            || self.commons.own_channels.locked().contains(&channel_id(pinned)?)
        {
            return Ok(());
        }
        self.supervisor.note(Incident::HostChannel(path));
        Err(Errno::ACCESS.into())
    }
}

fn channel_id(pinned: impl AsFd) -> io::Result<ChannelId> {
    let found = statx(pinned, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
    let born = found.stx_btime;
    Ok((found.stx_dev_major, found.stx_dev_minor, found.stx_ino, born.tv_sec, born.tv_nsec))
}
