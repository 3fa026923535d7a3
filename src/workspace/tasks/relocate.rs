//! Pointing Python environments and variables at a task's copy, where commands cannot be shown the
//! copy at the original's path.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use memchr::memmem;

use crate::{store, workspace::Workspace};

/// A larger file in an environment's `bin` is a compiled program.
const LARGEST_SCRIPT: u64 = 256 << 10;

impl Workspace {
    /// Rewrites the original's path in the scripts and editable installs of the environments at the
    /// top of this task's copy. No command may be running in it.
    pub fn relocate_python_environments(&self) -> io::Result<()> {
        let mut candidates = Vec::from_iter(entries(&self.root).chain(entries(&self.start)));
        candidates
            .retain(|folder| folder.join("pyvenv.cfg").is_file() && self.is_generated(folder));
        for environment in candidates {
            let packages = entries(&environment.join("lib"))
                .flat_map(|python| entries(&python.join("site-packages")));
            for file in entries(&environment.join("bin"))
                .chain(packages.filter(|file| names_the_project(file)))
            {
                let is_small_file =
                    |found: fs::Metadata| found.is_file() && found.len() <= LARGEST_SCRIPT;
                if self.metadata_without_links(&file).is_some_and(is_small_file) {
                    let old = fs::read(&file)?;
                    let new = self.with_path_of_copy(&old);
                    if new != old && !old.contains(&0) {
                        store::replace_atomically(&file, &new)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Rewrites the original's path in a command's variables, such as `PATH` and `VIRTUAL_ENV`, if
    /// it would not lead to this task's copy.
    pub fn relocate_variables(&self, variables: &mut [(OsString, OsString)]) {
        if self.is_task() && !self.is_shown_as_original() {
            for (_, value) in variables {
                *value = OsString::from_vec(self.with_path_of_copy(value.as_bytes()));
            }
        }
    }

    /// Returns `text` with the original's path replaced by that of this task's copy.
    pub(super) fn with_path_of_copy(&self, text: &[u8]) -> Vec<u8> {
        let original = self.original_root().as_os_str().as_bytes();
        let is_in_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        let mut rewritten = Vec::new();
        let mut copied = 0;
        for start in memmem::find_iter(text, original) {
            let end = start + original.len();
            if !text[..start].last().is_some_and(is_in_a_name)
                && !text.get(end).is_some_and(is_in_a_name)
            {
                rewritten.extend(&text[copied..start]);
                rewritten.extend(self.root.as_os_str().as_bytes());
                copied = end;
            }
        }
        rewritten.extend(&text[copied..]);
        rewritten
    }
}

/// Whether this is one of the files through which an editable install finds its source.
fn names_the_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".pth")
        || name.ends_with(".egg-link")
        || name.starts_with('_') && name.contains("editable")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
