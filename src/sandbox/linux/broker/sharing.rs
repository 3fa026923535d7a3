//! Keeps the sandbox's things apart from the user's when a command has no namespaces, and so shares
//! the host with the user's programs.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    Broker, devices::OwnTerminals, processes::ProcessTree, resolve::ResolvedEntry,
    shared_memory::OwnIpcObjects, spare_sockets::SpareSockets,
};
use crate::{
    sandbox::{BlockedAction, FileOperation, SharedTemporaryFiles, linux::mirror::CacheMirror},
    sync::Locked,
    text,
};

/// What the commands of a sandbox without namespaces have created on the host. They may share these
/// with each other.
pub struct HostResources {
    temporary_files: Arc<SharedTemporaryFiles>,
    pub(super) terminals: OwnTerminals,
    pub(super) objects: OwnIpcObjects,
    /// The prefix for the name of each abstract socket, so that none matches a name of the host's.
    pub(super) socket_prefix: String,
    /// The user's caches that commands read at their real path, until one has to add something.
    caches_in_place: Mutex<BTreeSet<PathBuf>>,
}

/// The extra state that the broker needs for one command that has no namespaces.
pub struct HostSharing {
    pub(super) resources: Arc<HostResources>,
    pub(super) mirror: Arc<CacheMirror>,
    pub(super) processes: ProcessTree,
    pub(super) spare_sockets: SpareSockets,
}

impl HostResources {
    /// Creates the resources of a new sandbox.
    pub fn new(
        temporary_files: Arc<SharedTemporaryFiles>,
        caches_in_place: BTreeSet<PathBuf>,
    ) -> Self {
        Self {
            temporary_files,
            terminals: OwnTerminals::default(),
            objects: OwnIpcObjects::default(),
            socket_prefix: format!("weir-{}/", text::nonce()),
            caches_in_place: caches_in_place.into(),
        }
    }

    /// The sandbox's files in the host's `/tmp` and `/dev/shm`.
    pub fn temporary_files(&self) -> &Arc<SharedTemporaryFiles> {
        &self.temporary_files
    }

    /// Whether commands still use `cache` at its real path instead of through the mirror.
    pub fn is_used_in_place(&self, cache: &Path) -> bool {
        let in_place = self.caches_in_place.locked();
        !in_place.is_empty() && cache.canonicalize().is_ok_and(|real| in_place.contains(&real))
    }

    /// Removes the sandbox's temporary files and System V objects.
    pub fn remove_all(&self) {
        self.temporary_files.remove_all();
        self.objects.remove_all();
    }
}

impl HostSharing {
    /// Creates the state for the command that runs under the process `keeper`.
    pub fn new(resources: Arc<HostResources>, mirror: Arc<CacheMirror>, keeper: u32) -> Self {
        let processes = ProcessTree::under(keeper);
        Self { resources, mirror, processes, spare_sockets: SpareSockets::default() }
    }
}

impl Broker {
    /// The sandbox's files in the host's `/tmp`, if the command has no namespaces.
    pub(super) fn shared_temporary_files(&self) -> Option<&SharedTemporaryFiles> {
        self.sharing.as_ref().map(|sharing| &*sharing.resources.temporary_files)
    }

    /// Carries out an operation in scratch space. In the host's own `/tmp`, it also records what
    /// the command creates, to tell that from the user's files.
    pub(super) fn change_scratch_space(
        &self,
        entry: &ResolvedEntry,
        operation: FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(files) = self.shared_temporary_files() else { return carry_out() };
        let path = entry.path()?;
        if files.shared_folders().iter().any(|folder| folder == path) {
            return Err(rustix::io::Errno::PERM.into());
        }
        carry_out()?;
        match (operation, entry.found) {
            (FileOperation::Remove(_), _) => self.note_gone_from_scratch_space(entry),
            (_, None) => files.record_created(path),
            _ => {}
        }
        Ok(())
    }

    /// Forgets a temporary file or folder if `entry`, which has just been removed, was its last
    /// name.
    pub(super) fn note_gone_from_scratch_space(&self, entry: &ResolvedEntry) {
        if let Some((files, found)) = self.shared_temporary_files().zip(entry.found)
            && (found.st_nlink == 1 || entry.kind() == Some(rustix::fs::FileType::Directory))
        {
            files.record_removed(found.st_dev, found.st_ino);
        }
    }

    /// Tells the supervisor of a write that is blocked because it is outside every writable area.
    /// If it would add to a cache that is used in place, later commands use the mirror instead.
    pub(super) fn note_outside_write(&self, entry: &ResolvedEntry, path: &Path) {
        let resources = self.sharing.as_ref().map(|sharing| &sharing.resources);
        let cache = resources.and_then(|resources| {
            let caches = resources.caches_in_place.locked();
            caches.iter().find(|cache| path.starts_with(cache)).cloned()
        });
        let Some((resources, cache)) = resources.zip(cache) else {
            return self.supervisor.report_blocked(BlockedAction::OutsideWrite(path));
        };
        // Tools try to take a lock, record their visit and test for hard links, and carry on if the
        // cache is read-only.
        let name = entry.name.as_encoded_bytes();
        if path.parent() == Some(&cache) && (name.starts_with(b".") || name.starts_with(b"_tmp_")) {
            return;
        }
        if entry.found.is_some() {
            return self.supervisor.report_blocked(BlockedAction::OutsideWrite(path));
        }
        resources.caches_in_place.locked().remove(&cache);
        self.supervisor.report_blocked(BlockedAction::CacheWasInPlace(&cache));
    }

    /// Whether `entry` is one of the mirror's links into the user's caches.
    pub(super) fn is_mirror_link(&self, entry: &ResolvedEntry) -> bool {
        let (Some(sharing), Ok(path)) = (&self.sharing, entry.path()) else { return false };
        sharing.mirror.original_of(path).is_some()
    }

    /// Replaces one of the mirror's links with a private file or folder. Returns whether it did.
    pub(super) fn materialize(&self, link: &Path) -> io::Result<bool> {
        let Some(HostSharing { mirror, .. }) = &self.sharing else { return Ok(false) };
        mirror.materialize(link, &*self.supervisor)
    }
}
