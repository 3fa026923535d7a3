//! The object store: file contents and folder listings, each stored under its own hash.

use std::{
    collections::HashSet,
    fmt,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::{store, text};

/// The SHA-256 hash of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ObjectId([u8; 32]);

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::hex(&self.0))
    }
}

impl ObjectId {
    /// Hashes everything that `content` yields.
    pub fn of(content: &mut impl Read) -> io::Result<Self> {
        copy_and_hash(content, &mut io::sink())
    }

    /// Parses an id from its hexadecimal form.
    pub fn from_hex(hex: &str) -> Option<Self> {
        let bytes =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        bytes.collect::<Option<Vec<u8>>>()?.try_into().ok().map(Self)
    }
}

/// A project's folder of objects, which the snapshots of all its turns share.
#[derive(Debug, Clone)]
pub struct ObjectStore {
    folder: PathBuf,
}

impl ObjectStore {
    /// Returns the store of the project whose checkpoints are in this folder.
    pub fn of(checkpoints: &Path) -> Self {
        Self { folder: checkpoints.join(super::OBJECTS_FOLDER) }
    }

    /// Stores `bytes`, unless they are stored already.
    pub fn put(&self, bytes: &[u8]) -> io::Result<ObjectId> {
        self.put_from(&mut io::Cursor::new(bytes))
    }

    /// Stores a file's content. On APFS the copy is a clone, which takes no space until the file
    /// changes.
    pub fn put_file(&self, source: &mut File) -> io::Result<ObjectId> {
        #[cfg(target_os = "macos")]
        if let Ok(id) = self.put_clone_of(source) {
            return Ok(id);
        }
        self.put_from(source)
    }

    #[cfg(target_os = "macos")]
    fn put_clone_of(&self, source: &File) -> io::Result<ObjectId> {
        use rustix::fs::{CWD, CloneFlags, fclonefileat};
        store::create_private_dir(&self.folder)?;
        let drafts = tempfile::tempdir_in(self.folder.with_file_name(""))?;
        let draft = drafts.path().join("clone");
        fclonefileat(source, CWD, &draft, CloneFlags::NOOWNERCOPY)?;
        fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        let id = ObjectId::of(&mut File::open(&draft)?)?;
        store::create_private_dir(&self.path(id).with_file_name(""))?;
        fs::rename(draft, self.path(id)).map(|()| id)
    }

    fn put_from(&self, source: &mut (impl Read + Seek)) -> io::Result<ObjectId> {
        let id = copy_and_hash(source, &mut io::sink())?;
        // The size is checked because a power cut can leave a copy empty.
        if self.path(id).metadata().ok().map(|stored| stored.len())
            == Some(source.stream_position()?)
        {
            return Ok(id);
        }
        source.rewind()?;
        let shard = self.path(id).with_file_name("");
        let draft = tempfile::NamedTempFile::new_in(&shard);
        let mut draft = draft.or_else(|_| {
            store::create_private_dir(&shard).and_then(|()| tempfile::NamedTempFile::new_in(&shard))
        })?;
        // Hashed again, since the source may have changed meanwhile.
        let copied = copy_and_hash(source, &mut draft)?;
        if copied != id {
            store::create_private_dir(&self.path(copied).with_file_name(""))?;
        }
        draft.persist(self.path(copied))?;
        Ok(copied)
    }

    /// Writes the content to `target`, and fails if it is not what was stored.
    fn copy_to(&self, id: ObjectId, target: &mut impl Write) -> io::Result<()> {
        let path = self.path(id);
        if let Ok(mut file) = File::open(&path)
            && copy_and_hash(&mut file, target)? == id
        {
            return Ok(());
        }
        let problem = format!("the checkpoint's copy at {} is missing or damaged", path.display());
        Err(io::Error::other(problem))
    }

    /// Reads an object, and fails if it is missing or damaged.
    pub fn get(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_to(id, &mut bytes).map(|()| bytes)
    }

    /// Whether the object exists and still has its hash.
    pub fn is_intact(&self, id: ObjectId) -> bool {
        self.copy_to(id, &mut io::sink()).is_ok()
    }

    /// Deletes every object that is not `wanted`.
    pub fn keep_only(&self, wanted: &HashSet<ObjectId>) -> io::Result<()> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for shard in fs::read_dir(&self.folder)? {
            let shard = shard?.path();
            for object in fs::read_dir(&shard)? {
                let object = object?.path();
                let id = ObjectId::from_hex(&(name(&shard) + &name(&object)));
                if id.is_none_or(|id| !wanted.contains(&id)) {
                    fs::remove_file(object)?;
                }
            }
        }
        Ok(())
    }

    /// Returns where the object with this id is stored.
    pub fn path(&self, id: ObjectId) -> PathBuf {
        let hex = id.to_string();
        self.folder.join(&hex[..2]).join(&hex[2..])
    }
}

fn copy_and_hash(source: &mut impl Read, target: &mut impl Write) -> io::Result<ObjectId> {
    // The buffer is on the heap, because this is inlined into functions that recurse once for each
    // folder.
    let mut buffer = vec![0; 32 << 10];
    let mut hash = Context::new(&SHA256);
    while let count @ 1.. = source.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        target.write_all(&buffer[..count])?;
    }
    hash.finish().as_ref().try_into().map(ObjectId).map_err(io::Error::other)
}
