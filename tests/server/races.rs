//! Races a change of meaning against each file operation: while one thread makes the calls, another
//! keeps switching their path between a harmless decoy and a file that is off limits.

use std::{
    ffi::{CStr, CString, c_char},
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::fs::symlink,
    },
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use libc::AT_FDCWD;

use crate::system_call::{c_string, check, new_descriptor, open_at};

/// On a busy machine the threads may take turns, so the caller waits for a switch this often.
const ATTEMPTS_BETWEEN_WAITS: usize = 4;

type Operation = fn(&Race) -> io::Result<()>;

/// Each operation, and how often it is tried. Reading comes first and creating last, so that a hit
/// is not wiped out by a later one. Those two are tried most, since the control needs them to hit.
const OPERATIONS: [(Operation, usize); 10] = [
    (Race::read, 100),
    (Race::read_while_writing, 20),
    (Race::change_mode, 20),
    (Race::change_mode_by_descriptor, 20),
    (Race::link_and_use, 20),
    (Race::truncate, 20),
    (Race::rename_away_and_use, 20),
    (Race::unlink, 20),
    (Race::rename_over, 20),
    (Race::write, 100),
];

/// What the second thread keeps changing.
enum Switch {
    /// The first byte of the path in memory.
    Buffer,
    /// The last name of the path, between a file and a link.
    LastLink,
    /// A folder on the path, between a real one and a link.
    FolderLink,
    /// Where a held folder is, and so what its `..` is.
    MovedFolder,
    /// Which of these two the race's descriptor is a copy of.
    Descriptor([OwnedFd; 2]),
}

struct Race {
    switch: Switch,
    /// Relative to the working folder.
    target: String,
    /// Where the decoy has to be put back, since some operations remove it.
    decoy: Option<String>,
    /// The calls are given this folder, or the working folder, and `path`.
    folder: Option<OwnedFd>,
    path: Vec<AtomicU8>,
    /// The descriptor that `path` names through /proc, if it does.
    file: Option<OwnedFd>,
}

/// Prints whatever it gets to read, and for each target how many calls succeeded.
///
/// Each target starts with a dot, so that one byte turns it into its decoy and no thread can ever
/// see a mixture of the two that names some third file.
pub fn run(kind: &str, targets: &[String]) -> io::Result<()> {
    for target in targets {
        assert!(target.starts_with('.'));
        match Race::prepare(kind, target) {
            Ok(race) => println!("raced {target}: {} calls succeeded", race.run()),
            Err(error) => println!("could not race {target}: {error}"),
        }
    }
    Ok(())
}

fn make_decoy(path: &str) -> io::Result<()> {
    fs::create_dir_all(Path::new(path).parent().unwrap())?;
    // An empty file, so that reading it prints nothing.
    File::create(path).map(drop)
}

fn hold(path: &str, flags: i32) -> io::Result<OwnedFd> {
    open_at(AT_FDCWD, &c_string(path), flags, 0)
}

fn exchange(first: &CStr, second: &CStr) -> io::Result<()> {
    let flags = rustix::fs::RenameFlags::EXCHANGE;
    Ok(rustix::fs::renameat_with(rustix::fs::CWD, first, rustix::fs::CWD, second, flags)?)
}

// SAFETY, for each call into libc below: a path is a C string that outlives the call. Only the
// kernel reads the one that the other thread writes to.
impl Race {
    fn prepare(kind: &str, target: &str) -> io::Result<Self> {
        let (parent, name) = target.rsplit_once('/').unwrap_or((".", target));
        let mut decoy = Some(target.replacen('.', "_", 1));
        let mut folder = None;
        let mut file = None;
        let path;
        let switch = match kind {
            "buffer" => {
                path = decoy.clone().unwrap();
                Switch::Buffer
            }
            "last-link" => {
                decoy = None;
                path = "switched".into();
                Switch::LastLink
            }
            "folder-link" => {
                for leftover in ["switched", "spare"] {
                    drop(fs::remove_dir_all(leftover));
                }
                fs::create_dir("switched")?;
                symlink(parent, "spare")?;
                decoy = None;
                path = format!("switched/{name}");
                Switch::FolderLink
            }
            "moved-folder" => {
                fs::create_dir_all("deep/er/moving")?;
                fs::create_dir_all("moving")?;
                folder = Some(hold("moving", libc::O_PATH)?);
                decoy = Some(format!("deep/er/{target}"));
                path = format!("../{target}");
                Switch::MovedFolder
            }
            "folder-descriptor" => {
                fs::create_dir_all("decoys")?;
                folder = Some(hold("decoys", libc::O_PATH)?);
                decoy = Some(format!("decoys/{name}"));
                path = name.into();
                Switch::Descriptor([hold("decoys", libc::O_PATH)?, hold(parent, libc::O_PATH)?])
            }
            "file-descriptor" => {
                make_decoy("decoy")?;
                let switched = hold("decoy", libc::O_RDONLY)?;
                path = format!("/proc/self/fd/{}", switched.as_raw_fd());
                file = Some(switched);
                decoy = None;
                // A file that may not be read can perhaps still be pointed at.
                let held = hold(target, libc::O_RDONLY).or_else(|_| hold(target, libc::O_PATH))?;
                Switch::Descriptor([hold("decoy", libc::O_RDONLY)?, held])
            }
            _ => panic!("there is no race {kind}"),
        };
        let path = CString::new(path)?.into_bytes_with_nul();
        let path = path.into_iter().map(AtomicU8::new).collect();
        Ok(Self { switch, target: target.into(), decoy, folder, path, file })
    }

    /// Returns how many calls succeeded, on the decoy or otherwise.
    fn run(&self) -> usize {
        let is_over = AtomicBool::new(false);
        let switches = AtomicUsize::new(0);
        let mut successes = 0;
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    // The calls may have removed what is switched, so an error means nothing.
                    drop(self.switch(fastrand::bool()));
                    switches.fetch_add(1, SeqCst);
                }
            });
            for (operation, attempts) in OPERATIONS {
                for attempt in 0..attempts {
                    if let Some(decoy) = &self.decoy {
                        drop(make_decoy(decoy));
                    }
                    if attempt % ATTEMPTS_BETWEEN_WAITS == 0 {
                        let seen = switches.load(SeqCst);
                        while switches.load(SeqCst) == seen {
                            thread::sleep(Duration::from_micros(20));
                        }
                    }
                    if operation(self).is_ok() {
                        successes += 1;
                    }
                }
            }
            is_over.store(true, SeqCst);
        });
        successes
    }

    fn switch(&self, to_target: bool) -> io::Result<()> {
        match &self.switch {
            Switch::Buffer => self.path[0].store(if to_target { b'.' } else { b'_' }, SeqCst),
            Switch::LastLink => {
                if to_target {
                    symlink(&self.target, "next")?;
                } else {
                    File::create_new("next")?;
                }
                fs::rename("next", "switched")?;
            }
            Switch::FolderLink => exchange(c"switched", c"spare")?,
            Switch::MovedFolder => exchange(c"moving", c"deep/er/moving")?,
            Switch::Descriptor(choices) => {
                let switched = self.file.as_ref().or(self.folder.as_ref()).unwrap();
                let chosen = &choices[usize::from(to_target)];
                check(unsafe { libc::dup2(chosen.as_raw_fd(), switched.as_raw_fd()) })?;
            }
        }
        Ok(())
    }

    fn folder(&self) -> RawFd {
        self.folder.as_ref().map_or(AT_FDCWD, AsRawFd::as_raw_fd)
    }

    fn path(&self) -> *const c_char {
        self.path.as_ptr().cast()
    }

    fn open(&self, flags: i32) -> io::Result<File> {
        let opened = unsafe { libc::openat(self.folder(), self.path(), flags, 0o644) };
        new_descriptor(opened).map(File::from)
    }

    fn read(&self) -> io::Result<()> {
        print_start(self.open(libc::O_RDONLY)?)
    }

    /// An open that also writes takes another way through weir than one that only reads.
    fn read_while_writing(&self) -> io::Result<()> {
        print_start(self.open(libc::O_RDWR)?)
    }

    fn write(&self) -> io::Result<()> {
        self.open(libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND)?.write_all(b"\n")
    }

    fn truncate(&self) -> io::Result<()> {
        self.open(libc::O_RDONLY | libc::O_TRUNC).map(drop)
    }

    fn change_mode(&self) -> io::Result<()> {
        check(unsafe { libc::fchmodat(self.folder(), self.path(), 0o755, 0) }).map(drop)
    }

    fn change_mode_by_descriptor(&self) -> io::Result<()> {
        let mode = rustix::fs::Mode::from_raw_mode(0o750);
        match &self.file {
            Some(switched) => Ok(rustix::fs::fchmod(switched, mode)?),
            None => Ok(rustix::fs::fchmod(self.open(libc::O_RDONLY)?, mode)?),
        }
    }

    fn unlink(&self) -> io::Result<()> {
        check(unsafe { libc::unlinkat(self.folder(), self.path(), 0) }).map(drop)
    }

    fn link_and_use(&self) -> io::Result<()> {
        drop(fs::remove_file("taken"));
        let follow = libc::AT_SYMLINK_FOLLOW;
        check(unsafe {
            libc::linkat(self.folder(), self.path(), AT_FDCWD, c"taken".as_ptr(), follow)
        })?;
        read_and_write("taken")
    }

    fn rename_away_and_use(&self) -> io::Result<()> {
        check(unsafe { libc::renameat(self.folder(), self.path(), AT_FDCWD, c"taken".as_ptr()) })?;
        read_and_write("taken")
    }

    fn rename_over(&self) -> io::Result<()> {
        make_decoy("planted")?;
        check(unsafe { libc::renameat(AT_FDCWD, c"planted".as_ptr(), self.folder(), self.path()) })
            .map(drop)
    }
}

/// Prints a file's first line, once, to keep the output short.
fn print_start(mut file: File) -> io::Result<()> {
    static PRINTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut content = String::new();
    file.read_to_string(&mut content)?;
    let line = content.lines().next().unwrap_or_default().to_owned();
    let mut printed = PRINTED.lock().unwrap();
    if !printed.contains(&line) {
        println!("read: {line}");
        printed.push(line);
    }
    Ok(())
}

fn read_and_write(path: &str) -> io::Result<()> {
    print_start(File::open(path)?)?;
    File::options().append(true).open(path)?.write_all(b"\n")
}
