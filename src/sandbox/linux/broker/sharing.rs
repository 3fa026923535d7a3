//! What the broker must keep apart where a command has no namespaces, and so shares the machine with the user's programs.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    Broker, devices::OwnTerminals, processes::Family, resolve::Entry, shared_memory::OwnObjects,
    spare_sockets::SpareSockets,
};
use crate::{
    sandbox::{Incident, Operation, SharedTemporaryFiles, linux::mirror::Mirror},
    sync::Locked,
    text,
};

/// What the commands of one such sandbox have made on the host, and may share with each other.
pub struct Neighbours {
    temporary_files: Arc<SharedTemporaryFiles>,
    pub(super) terminals: OwnTerminals,
    pub(super) objects: OwnObjects,
    /// It goes before the name of each abstract socket, which so is none of the host's.
    pub(super) socket_prefix: String,
    /// Commands read these caches of the user's where they are, until one has to add something.
    caches_in_place: Mutex<BTreeSet<PathBuf>>,
}

/// The same for one command.
pub struct Sharing {
    pub(super) neighbours: Arc<Neighbours>,
    pub(super) mirror: Arc<Mirror>,
    pub(super) family: Family,
    pub(super) spare_sockets: SpareSockets,
}

impl Neighbours {
    pub fn new(
        temporary_files: Arc<SharedTemporaryFiles>,
        caches_in_place: BTreeSet<PathBuf>,
    ) -> Self {
        Self {
            temporary_files,
            terminals: OwnTerminals::default(),
            objects: OwnObjects::default(),
            socket_prefix: format!("weir-{}/", text::nonce()),
            caches_in_place: caches_in_place.into(),
        }
    }

    pub fn temporary_files(&self) -> &Arc<SharedTemporaryFiles> {
        &self.temporary_files
    }

    pub fn is_used_in_place(&self, cache: &Path) -> bool {
        let in_place = self.caches_in_place.locked();
        !in_place.is_empty() && cache.canonicalize().is_ok_and(|real| in_place.contains(&real))
    }

    pub fn clear_away(&self) {
        self.temporary_files.remove_all();
        self.objects.remove_all();
    }
}

impl Sharing {
    /// `keeper` is the id of the process that the command runs under.
    pub fn new(neighbours: Arc<Neighbours>, mirror: Arc<Mirror>, keeper: u32) -> Self {
        Self {
            neighbours,
            mirror,
            family: Family::under(keeper),
            spare_sockets: SpareSockets::default(),
        }
    }
}

impl Broker {
    pub(super) fn shared_temporary_files(&self) -> Option<&SharedTemporaryFiles> {
        self.sharing.as_ref().map(|sharing| &*sharing.neighbours.temporary_files)
    }

    /// In the host's own `/tmp`, what a command makes must be told from what the user has there.
    pub(super) fn change_scratch_space(
        &self,
        entry: &Entry,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(files) = self.shared_temporary_files() else { return carry_out() };
        let path = entry.path()?;
        if files.shared_folders().iter().any(|folder| folder == path) {
            return Err(rustix::io::Errno::PERM.into());
        }
        carry_out()?;
        match (operation, entry.found) {
            (Operation::Remove(_), _) => self.note_gone_from_scratch_space(entry),
            (_, None) => files.note_made(path),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn note_gone_from_scratch_space(&self, entry: &Entry) {
        if let Some((files, found)) = self.shared_temporary_files().zip(entry.found)
            && (found.st_nlink == 1 || entry.kind() == Some(rustix::fs::FileType::Directory))
        {
            files.note_gone(found.st_dev, found.st_ino);
        }
    }

    /// Tells the supervisor of a write that is refused because it is outside every writable area.
    pub(super) fn note_outside_write(&self, entry: &Entry, path: &Path) {
        let neighbours = self.sharing.as_ref().map(|sharing| &sharing.neighbours);
        let cache = neighbours.and_then(|neighbours| {
            neighbours
                .caches_in_place
                .locked()
                .iter()
                .find(|cache| path.starts_with(cache))
                .cloned()
        });
        let Some((neighbours, cache)) = neighbours.zip(cache) else {
            return self.supervisor.note(Incident::OutsideWrite(path));
        };
        // Tools take a lock, note their visit and try for a hard link, and do without in a cache that is read-only.
        let name = entry.name.as_encoded_bytes();
        if path.parent() == Some(&cache) && (name.starts_with(b".") || name.starts_with(b"_tmp_")) {
            return;
        }
        if entry.found.is_some() {
            return self.supervisor.note(Incident::OutsideWrite(path));
        }
        neighbours.caches_in_place.locked().remove(&cache);
        self.supervisor.note(Incident::CacheWasInPlace(&cache));
    }

    /// Whether an entry only stands in for a file or a folder in one of the user's caches.
    pub(super) fn is_mirror_link(&self, entry: &Entry) -> bool {
        let mirror = self.sharing.as_ref().map(|sharing| &sharing.mirror);
        mirror
            .zip(entry.path().ok())
            .is_some_and(|(mirror, path)| mirror.original_of(path).is_some())
    }

    /// Makes a link of the mirror into something that can be changed. Returns whether it was one.
    pub(super) fn unfold(&self, link: &Path) -> io::Result<bool> {
        let Some(Sharing { mirror, .. }) = &self.sharing else { return Ok(false) };
        mirror.unfold(link, &*self.supervisor)
    }
}
