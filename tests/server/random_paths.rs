//! Random paths, and random trees for them to lead through. No path leads out of the tree.

use std::{
    env,
    ffi::{CString, OsStr},
    fs::{self, Permissions},
    io,
    os::{
        fd::{AsRawFd, RawFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::{PermissionsExt, symlink},
        },
    },
    path::PathBuf,
};

use fastrand::Rng;

use crate::system_call::{c_string, is_kind, open_at, status_at};

/// There are few, so that operations often meet on one name.
const NAMES: [&[u8]; 6] = [b"a", b"b", b"c", b"build", b"-odd \n\\name", b"\xFF\xFE"];
/// The kernel follows no more than this in one path.
const MOST_LINKS: usize = 40;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

/// Most leave the owner free to go on, or an ordinary user would soon be locked out of everything.
pub fn random_mode(rng: &mut Rng) -> u32 {
    if one_in(rng, 4) {
        pick(rng, &[0, 0o200, 0o300, 0o444, 0o555, 0o644])
    } else {
        pick(rng, &[0o700, 0o750, 0o755, 0o777, 0o1777])
    }
}

/// What a path should preferably lead to. Without this, nearly every operation would fail.
#[derive(Clone, Copy)]
pub enum Wanted {
    Anything,
    Existing,
    File,
    Folder,
    Missing,
}

/// The arguments by which a system call names a file.
pub struct Place {
    pub folder: RawFd,
    pub path: CString,
    /// The same without descriptor numbers, which may differ from run to run.
    pub shown: String,
    /// Whether the path is just `/proc/self/fd/N` or the like.
    pub is_descriptor_link: bool,
}

impl Place {
    pub fn is_from_working_folder(&self) -> bool {
        self.folder == libc::AT_FDCWD
    }

    pub fn status(&self, flags: i32) -> io::Result<libc::stat> {
        status_at(self.folder, &self.path, flags)
    }

    fn is(&self, wanted: Wanted) -> bool {
        match wanted {
            Wanted::Anything => true,
            Wanted::Existing => self.status(libc::AT_SYMLINK_NOFOLLOW).is_ok(),
            Wanted::File => self.status(0).is_ok_and(|status| is_kind(&status, libc::S_IFREG)),
            Wanted::Folder => self.status(0).is_ok_and(|status| is_kind(&status, libc::S_IFDIR)),
            Wanted::Missing => {
                let status = self.status(libc::AT_SYMLINK_NOFOLLOW);
                status.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            }
        }
    }
}

/// The folder in which the program was started.
pub struct Root {
    path: Vec<u8>,
    inode: u64,
}

impl Root {
    pub fn here() -> io::Result<Self> {
        let path = env::current_dir()?.into_os_string().into_vec();
        Ok(Self { path, inode: status_at(libc::AT_FDCWD, c".", 0)?.st_ino })
    }

    pub fn is(&self, status: io::Result<libc::stat>) -> bool {
        status.is_ok_and(|status| status.st_ino == self.inode)
    }

    /// `held` has the descriptors from which a path may start, each with the number of its slot.
    pub fn random_place(&self, rng: &mut Rng, held: &[(usize, RawFd)], wanted: Wanted) -> Place {
        if !one_in(rng, 8) {
            for _ in 0..150 {
                if let Some(place) = self.try_random_place(rng, held, wanted) {
                    return place;
                }
            }
        }
        loop {
            if let Some(place) = self.try_random_place(rng, held, Wanted::Anything) {
                return place;
            }
        }
    }

    fn try_random_place(
        &self,
        rng: &mut Rng,
        held: &[(usize, RawFd)],
        wanted: Wanted,
    ) -> Option<Place> {
        let mut rest = random_relative_path(rng);
        let mut folder = libc::AT_FDCWD;
        let mut prefix = Vec::new();
        let mut shown_prefix = String::new();
        let mut start = libc::AT_FDCWD;
        match rng.u32(..10) {
            0 | 1 => {
                rest = [&self.path[..], b"/", &rest].concat();
            }
            2 => {
                shown_prefix = "/proc/self/cwd/".into();
                prefix = shown_prefix.clone().into_bytes();
            }
            3 | 4 => {
                let (slot, descriptor) = *rng.choice(held)?;
                start = descriptor;
                folder = descriptor;
                shown_prefix = format!("#{slot}:");
            }
            5 => {
                let (slot, descriptor) = *rng.choice(held)?;
                start = descriptor;
                let table = pick(rng, &["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]);
                let mut separator = "/";
                if rng.bool() {
                    rest.clear();
                    separator = "";
                }
                prefix = format!("{table}/{descriptor}{separator}").into_bytes();
                shown_prefix = format!("{table}/#{slot}{separator}");
            }
            _ => {}
        }
        let shown = shown_prefix + &self.show(&rest);
        let place = Place {
            folder,
            path: c_string([&prefix[..], &rest].concat()),
            shown,
            is_descriptor_link: rest.is_empty(),
        };
        if place.is(wanted) && !self.leads_out(start, &rest) { Some(place) } else { None }
    }

    pub fn random_link_target(&self, rng: &mut Rng) -> Vec<u8> {
        let relative = random_relative_path(rng);
        if one_in(rng, 5) { [&self.path[..], b"/", &relative].concat() } else { relative }
    }

    pub fn show(&self, path: &[u8]) -> String {
        match path.strip_prefix(&self.path[..]) {
            Some(rest) => format!("$ROOT{}", rest.escape_ascii()),
            None => path.escape_ascii().to_string(),
        }
    }

    /// Walks the path as the kernel would, and says whether it climbs above the root. A path at
    /// which the kernel would stop with an error does not.
    fn leads_out(&self, start: RawFd, path: &[u8]) -> bool {
        let mut reached = None;
        let mut remaining = path.to_vec();
        let mut links_followed = 0;
        while !remaining.is_empty() && links_followed <= MOST_LINKS {
            if let Some(rest) = remaining.strip_prefix(&self.path[..]) {
                reached = Some(open_at(start, &c_string(&self.path), libc::O_PATH, 0).unwrap());
                remaining = [b".", rest].concat();
            }
            let length = remaining.iter().take_while(|byte| **byte != b'/').count();
            let name = c_string(&remaining[..length]);
            let separators = remaining[length..].iter().take_while(|byte| **byte == b'/').count();
            remaining.drain(..length + separators);

            let folder = reached.as_ref().map_or(start, AsRawFd::as_raw_fd);
            if name.as_bytes() == b".." && self.is(status_at(folder, c"", 0)) {
                return true;
            }
            let Ok(next) = open_at(folder, &name, libc::O_PATH | libc::O_NOFOLLOW, 0) else {
                return false;
            };
            if let Ok(target) = rustix::fs::readlinkat(&next, c"", Vec::new()) {
                remaining = [target.as_bytes(), b"/", &remaining].concat();
                links_followed += 1;
            } else {
                reached = Some(next);
            }
        }
        false
    }
}

fn random_relative_path(rng: &mut Rng) -> Vec<u8> {
    let mut components: Vec<&[u8]> = Vec::new();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 2, 2, 2, 3, 3, 4]) {
        components.push(match rng.u32(..12) {
            0 => b".",
            1 => b"..",
            _ => pick(rng, &NAMES),
        });
    }
    let separator: &[u8] = if one_in(rng, 20) { b"//" } else { b"/" };
    let mut path = components.join(separator);
    if one_in(rng, 10) {
        path.push(b'/');
    }
    path
}

/// Fills the working folder with files, folders and both kinds of link.
pub fn make_random_tree(seed: u64) -> io::Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let root = Root::here()?;
    fs::write(".gitignore", "build/\n")?;
    fs::create_dir("build")?;
    fs::write("build/a", "ignored, and the only copy")?;
    let mut folders = vec![PathBuf::from("."), PathBuf::from("build")];
    let mut files = vec![PathBuf::from("build/a")];
    for number in 0..50 {
        let name = OsStr::from_bytes(pick(rng, &NAMES));
        // The earlier folders are favoured, which keeps most of the tree within reach of a short path.
        let index = rng.usize(..folders.len()).min(rng.usize(..folders.len()));
        let path = folders[index].join(name);
        if path.symlink_metadata().is_ok() {
            continue;
        }
        match rng.u32(..12) {
            0..=3 => {
                fs::create_dir(&path)?;
                folders.push(path);
            }
            4 | 5 => symlink(OsStr::from_bytes(&root.random_link_target(rng)), path)?,
            // A link to itself.
            6 => symlink(name, path)?,
            7 => fs::hard_link(rng.choice(&files).unwrap(), path)?,
            _ => {
                fs::write(&path, format!("first content {number}"))?;
                files.push(path);
            }
        }
    }
    // A folder comes after all that is in it, since its new mode may bar the way.
    for path in files.iter().chain(folders[1..].iter().rev()) {
        if one_in(rng, 3) {
            // A file that only its owner may read would be withheld as a secret.
            fs::set_permissions(path, Permissions::from_mode(random_mode(rng) | 0o040))?;
        }
    }
    Ok(())
}
