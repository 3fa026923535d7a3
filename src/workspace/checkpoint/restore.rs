//! Putting paths back as a checkpoint has them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use super::{
    objects::Objects,
    record::Links,
    revert::unseal_for_writing,
    tree::{Kind, State},
};
use crate::{sandbox, text, workspace::resolve};

#[derive(Debug, Default)]
pub struct Restored {
    pub failed: BTreeMap<PathBuf, io::Error>,
    /// Folders that were to go, but hold something else too.
    pub occupied: Vec<PathBuf>,
    /// What stood in the way and is in no checkpoint, with its new name.
    pub set_aside: BTreeMap<PathBuf, PathBuf>,
}

/// Gives each path its state, or removes it. One that fails stops no other. Nothing is destroyed that
/// could not be brought back: the `unheld` paths, and whatever a folder holds besides `wanted`. A file with
/// the links of `in_place` comes back under all its names.
pub fn restore(
    objects: &Objects,
    wanted: &BTreeMap<PathBuf, Option<State>>,
    unheld: &BTreeSet<PathBuf>,
    in_place: &[Links],
) -> Restored {
    let Restored { mut failed, mut occupied, mut set_aside } = Restored::default();
    let mut attempt = |path: &Path, step: &mut dyn FnMut() -> io::Result<()>| {
        if let Err(error) = in_real_folder(path, step) {
            failed.insert(path.to_owned(), error);
        }
    };
    // Children sort after their folder: so what goes, goes from the back, and what comes, from the front.
    // Under a link that is about to be replaced there is nothing to remove.
    let is_behind_link = |path: &Path| path.ancestors().skip(1).any(Path::is_symlink);
    for (path, state) in wanted.iter().rev().filter(|(path, _)| !is_behind_link(path)) {
        attempt(path, &mut || {
            match (!unheld.contains(path) && clear(path, state.as_ref())?, state) {
                (true, _) => {}
                (false, None) => occupied.push(path.clone()),
                (false, Some(_)) => _ = set_aside.insert(path.clone(), move_aside(path)?),
            }
            Ok(())
        });
    }
    let present = || wanted.iter().filter_map(|(path, state)| Some((path, state.as_ref()?)));
    for (path, state) in present() {
        attempt(path, &mut || {
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| create(objects, path, state, in_place))
        });
    }
    for (path, state) in
        present().rev().filter(|(path, state)| state.is_folder() && !path.is_symlink())
    {
        attempt(path, &mut || fs::set_permissions(path, Permissions::from_mode(state.mode)));
    }
    Restored { failed, occupied, set_aside }
}

/// Runs `step` only where no link leads `path` elsewhere, and with its folder open to writing for that long.
fn in_real_folder(path: &Path, step: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if resolve(folder)? != folder {
        return Err(io::Error::other("a link is in the way"));
    }
    let mode = folder.metadata().map(|folder| folder.permissions());
    let was_sealed = unseal_for_writing(folder);
    let done = step();
    if was_sealed {
        fs::set_permissions(folder, mode?)?;
    }
    done
}

/// Removes what cannot simply be replaced by `wanted`. Returns false for a folder that is not empty.
fn clear(path: &Path, wanted: Option<&State>) -> io::Result<bool> {
    let Ok(found) = path.symlink_metadata() else { return Ok(true) };
    match (found.is_dir(), wanted.map(|state| &state.kind)) {
        (true, Some(Kind::Folder(_))) | (false, Some(Kind::File(_))) => Ok(true),
        (true, _) => match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => removed.map(|()| true),
        },
        (false, _) => fs::remove_file(path).map(|()| true),
    }
}

/// The name keeps its ending, so that git goes on ignoring it.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let mut name = std::ffi::OsString::from(format!("kept-{}-", text::nonce()));
    name.extend(path.file_name());
    let beside = path.with_file_name(name);
    fs::rename(path, &beside).map(|()| beside)
}

fn create(objects: &Objects, path: &Path, state: &State, in_place: &[Links]) -> io::Result<()> {
    match &state.kind {
        Kind::Folder(_) => fs::create_dir_all(path),
        Kind::Link(target) => symlink(target, path),
        Kind::File(Some(content))
            if Links::of(path).is_some_and(|links| in_place.contains(&links)) =>
        {
            let (file, mut bytes) = (fs::OpenOptions::new().write(true).open(path)?, Vec::new());
            objects.copy_to(*content, &mut bytes)?;
            sandbox::overwrite_to_the_end(&file, &bytes)?;
            let is_right = file.metadata()?.mode() & 0o7777 == state.mode;
            if is_right { Ok(()) } else { file.set_permissions(Permissions::from_mode(state.mode)) }
        }
        Kind::File(Some(content)) => {
            let folder = path.parent().unwrap_or(path);
            let mut draft = tempfile::Builder::new().prefix(".weir-").tempfile_in(folder)?;
            objects.copy_to(*content, &mut draft)?;
            // When root undoes in another user's folder, the file stays theirs.
            let owner = path.symlink_metadata().or_else(|_| folder.metadata())?;
            let _ =
                std::os::unix::fs::fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()));
            draft.as_file().set_permissions(Permissions::from_mode(state.mode))?;
            draft.persist(path).map(drop).map_err(Into::into)
        }
        _ => Err(io::Error::other("the checkpoint does not hold it")),
    }
}
