//! Lists the working folder exactly, whatever its modes, and without changing so much as a time.

use std::{
    collections::HashMap,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    process::{getegid, geteuid},
    thread::{UnshareFlags, unshare_unsafe},
};

/// Prints a line for each path, less `.git` and the names that start with `skipped`.
pub fn print(skipped: &str) -> io::Result<()> {
    if !geteuid().is_root() {
        gain_access_to_own_files()?;
    }
    print_folder(Path::new("."), skipped, &mut HashMap::new())
}

/// In a user namespace of its own, a process may read all of its user's files.
fn gain_access_to_own_files() -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))
}

fn print_folder(
    folder: &Path,
    skipped: &str,
    first_names: &mut HashMap<u64, PathBuf>,
) -> io::Result<()> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name != ".git" && !name.as_bytes().starts_with(skipped.as_bytes()) {
            names.push(name);
        }
    }
    names.sort();
    for name in names {
        let path = folder.join(name);
        let metadata = path.symlink_metadata()?;
        // The mode has the kind of file in its upper digits.
        let mut line = format!("{path:?} {:o}", metadata.mode());
        if metadata.is_file() {
            line += &format!(" \"{}\"", fs::read(&path)?.escape_ascii());
        } else if metadata.is_symlink() {
            line += &format!(" -> {:?}", fs::read_link(&path)?);
        }
        if let Some(first_name) = first_names.get(&metadata.ino()) {
            line += &format!(" shares an inode with {first_name:?}");
        } else if metadata.is_file() {
            // Only a file has content that its names could share.
            first_names.insert(metadata.ino(), path.clone());
        }
        println!("{line}");
        if metadata.is_dir() {
            print_folder(&path, skipped, first_names)?;
        }
    }
    Ok(())
}
