//! Random file operations in the working folder, each printed with its result.
//!
//! The choices follow from the seed and from what the files look like, so two runs on equal trees
//! print the same until a system call behaves differently. A line reads
//! `step 7: rename a #2:b/c = ok`, where `#2` is the descriptor that is held in slot 2.

use std::{
    ffi::c_int,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::fs::FileExt,
    },
    ptr,
};

use fastrand::Rng;
use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};

use crate::{
    random_paths::{Place, Root, Wanted, one_in, pick, random_mode},
    system_call::{c_string, check, is_kind, new_descriptor, open_at, status_at},
};

const SLOTS: usize = 5;
const MAPPED_BYTES: usize = 4096;

/// Makes one random operation, unless what it drew is unsuitable.
type Operation = fn(&mut Interpreter) -> Option<Outcome>;

/// Each operation, and its weight.
const OPERATIONS: [(Operation, usize); 21] = [
    (Interpreter::open, 14),
    (Interpreter::open_folder, 3),
    (Interpreter::open_unnamed_file, 2),
    (Interpreter::write, 10),
    (Interpreter::read, 4),
    (Interpreter::map, 3),
    (Interpreter::write_to_mapping, 4),
    (Interpreter::truncate, 4),
    (Interpreter::unlink, 5),
    (Interpreter::remove_folder, 4),
    (Interpreter::make_folder, 5),
    (Interpreter::make_fifo, 1),
    (Interpreter::symlink, 3),
    (Interpreter::link, 4),
    (Interpreter::link_held_file, 3),
    (Interpreter::rename, 14),
    (Interpreter::change_mode, 6),
    (Interpreter::set_times, 3),
    (Interpreter::set_umask, 1),
    (Interpreter::change_folder, 2),
    (Interpreter::fork, 2),
];

struct Outcome {
    call: String,
    result: io::Result<String>,
}

/// The outcome of a call that returns nothing but success. It must come straight after the call.
fn plain_result(returned: c_int) -> io::Result<String> {
    check(returned).map(|_| "ok".into())
}

/// A shared mapping of the start of a file.
struct Mapping {
    address: *mut u8,
    /// To learn the file's length, since touching a page beyond it would end the process.
    file: File,
}

struct Interpreter {
    rng: Rng,
    root: Root,
    slots: [Option<File>; SLOTS],
    mappings: Vec<Mapping>,
    has_made_unnamed_file: bool,
    /// weir counts one descriptor for such a file when it gets a name, and takes a second for the user's. Undo then asks.
    may_have_reopened_unnamed_file: bool,
    /// The step's number, and in a forked child the number within it.
    step: String,
}

pub fn run(seed: u64, steps: usize) -> io::Result<()> {
    let mut interpreter = Interpreter {
        rng: Rng::with_seed(seed),
        root: Root::here()?,
        slots: Default::default(),
        mappings: Vec::new(),
        has_made_unnamed_file: false,
        may_have_reopened_unnamed_file: false,
        step: String::new(),
    };
    interpreter.run("", steps);
    Ok(())
}

// SAFETY, for each call into libc below: a path is a C string that outlives the call, and any
// other pointer leads to a local value of the type that the call takes.
impl Interpreter {
    fn run(&mut self, prefix: &str, steps: usize) {
        let mut weighted = Vec::new();
        for (operation, weight) in OPERATIONS {
            weighted.extend(std::iter::repeat_n(operation, weight));
        }
        let mut number = 0;
        while number < steps {
            self.step = format!("{prefix}{number}");
            let operation = pick(&mut self.rng, &weighted);
            if let Some(Outcome { call, result }) = operation(self) {
                let result = result.unwrap_or_else(|error| format!("error: {error}"));
                println!("step {}: {call} = {result}", self.step);
                number += 1;
            }
        }
    }

    fn held(&self) -> Vec<(usize, RawFd)> {
        let mut held = Vec::new();
        for (slot, file) in self.slots.iter().enumerate() {
            if let Some(file) = file {
                held.push((slot, file.as_raw_fd()));
            }
        }
        held
    }

    fn random_held(&mut self) -> Option<(usize, RawFd)> {
        let held = self.held();
        self.rng.choice(held)
    }

    /// For a call that acts on the last name itself. That is never a link in /proc, which is no part
    /// of the tree and which the sandbox mounts read-only.
    fn place(&mut self, wanted: &[Wanted]) -> Place {
        loop {
            let place = self.place_to_follow(wanted);
            if !place.is_descriptor_link {
                return place;
            }
        }
    }

    fn place_to_follow(&mut self, wanted: &[Wanted]) -> Place {
        let held = self.held();
        let wanted = pick(&mut self.rng, wanted);
        self.root.random_place(&mut self.rng, &held, wanted)
    }

    /// Opening a FIFO could block, and the sandbox keeps a command from those that it did not make.
    fn place_to_open(&mut self, wanted: &[Wanted]) -> Option<Place> {
        let place = self.place_to_follow(wanted);
        if place.status(0).is_ok_and(|status| is_kind(&status, libc::S_IFIFO)) {
            return None;
        }
        Some(place)
    }

    /// Whether to use the older call that takes no folder descriptor, such as `rename`.
    fn uses_older_call(&mut self, places: &[&Place]) -> bool {
        self.rng.bool() && places.iter().all(|place| place.is_from_working_folder())
    }

    /// Keeps a new descriptor in a random slot, which closes the one that was there.
    fn hold(&mut self, opened: io::Result<OwnedFd>) -> io::Result<String> {
        let file = File::from(opened?);
        let status = status_at(file.as_raw_fd(), c"", 0)?;
        let flags = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) })?;
        let flags = flags & (libc::O_ACCMODE | libc::O_APPEND | libc::O_NONBLOCK);
        let closes_on_exec = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFD) })?;
        let slot = self.rng.usize(..SLOTS);
        self.slots[slot] = Some(file);
        Ok(format!("#{slot}, {}, flags {flags:o}, cloexec {closes_on_exec}", describe(&status)))
    }

    fn open(&mut self) -> Option<Outcome> {
        let (mut flags, access) = pick(
            &mut self.rng,
            &[(libc::O_RDONLY, "RDONLY"), (libc::O_WRONLY, "WRONLY"), (libc::O_RDWR, "RDWR")],
        );
        let mut shown_flags = access.to_owned();
        for (flag, name, rarity) in [
            (libc::O_CREAT, "CREAT", 2),
            (libc::O_EXCL, "EXCL", 5),
            (libc::O_TRUNC, "TRUNC", 4),
            (libc::O_APPEND, "APPEND", 4),
            (libc::O_NOFOLLOW, "NOFOLLOW", 5),
            (libc::O_DIRECTORY, "DIRECTORY", 15),
            (libc::O_CLOEXEC, "CLOEXEC", 4),
        ] {
            if one_in(&mut self.rng, rarity) {
                flags |= flag;
                shown_flags += &format!("|{name}");
            }
        }
        let place = self.place_to_open(&[Wanted::File, Wanted::File, Wanted::Missing])?;
        let mode = random_mode(&mut self.rng);
        let opened = if self.uses_older_call(&[&place]) {
            open_with_older_call(&place, flags, mode)
        } else {
            open_at(place.folder, &place.path, flags, mode)
        };
        self.may_have_reopened_unnamed_file |=
            self.has_made_unnamed_file && opened.is_ok() && place.shown.contains("/fd/");
        let call = format!("open {} {shown_flags} {mode:o}", place.shown);
        Some(Outcome { call, result: self.hold(opened) })
    }

    fn open_folder(&mut self) -> Option<Outcome> {
        let place = self.place_to_follow(&[Wanted::Folder]);
        let (access, name) =
            pick(&mut self.rng, &[(libc::O_RDONLY, "RDONLY"), (libc::O_PATH, "PATH")]);
        let opened = open_at(place.folder, &place.path, access | libc::O_DIRECTORY, 0);
        let call = format!("opendir {} {name}", place.shown);
        Some(Outcome { call, result: self.hold(opened) })
    }

    fn open_unnamed_file(&mut self) -> Option<Outcome> {
        let place = self.place_to_follow(&[Wanted::Folder]);
        let (flags, name) = pick(
            &mut self.rng,
            &[
                (libc::O_RDWR, "RDWR"),
                (libc::O_WRONLY, "WRONLY"),
                (libc::O_RDWR | libc::O_EXCL, "RDWR|EXCL"),
            ],
        );
        let mode = random_mode(&mut self.rng);
        let opened = open_at(place.folder, &place.path, libc::O_TMPFILE | flags, mode);
        self.has_made_unnamed_file |= opened.is_ok();
        let call = format!("tmpfile {} {name} {mode:o}", place.shown);
        Some(Outcome { call, result: self.hold(opened) })
    }

    /// The file may have been renamed or removed since it was opened.
    fn write(&mut self) -> Option<Outcome> {
        let slot = self.rng.usize(..SLOTS);
        let file = self.slots[slot].as_mut()?;
        let written = file.write(format!("<{}>", self.step).as_bytes());
        let result = written.map(|count| format!("{count} bytes"));
        Some(Outcome { call: format!("write #{slot}"), result })
    }

    fn read(&mut self) -> Option<Outcome> {
        let mut content = [0; 40];
        let call;
        let length;
        if self.rng.bool() {
            let slot = self.rng.usize(..SLOTS);
            length = self.slots[slot].as_ref()?.read_at(&mut content, 0);
            call = format!("pread #{slot}");
        } else {
            let place = self.place_to_open(&[Wanted::File])?;
            let opened = open_at(place.folder, &place.path, libc::O_RDONLY, 0);
            length = opened.and_then(|file| File::from(file).read(&mut content));
            call = format!("read {}", place.shown);
        }
        let result = length.map(|length| format!("\"{}\"", content[..length].escape_ascii()));
        Some(Outcome { call, result })
    }

    fn map(&mut self) -> Option<Outcome> {
        let slot = self.rng.usize(..SLOTS);
        let file = self.slots[slot].as_ref()?.try_clone().unwrap();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let address = unsafe {
            libc::mmap(ptr::null_mut(), MAPPED_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let result = if address == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            self.mappings.push(Mapping { address: address.cast(), file });
            Ok(format!("mapping {}", self.mappings.len() - 1))
        };
        Some(Outcome { call: format!("mmap #{slot}"), result })
    }

    fn write_to_mapping(&mut self) -> Option<Outcome> {
        let number = self.rng.choice(0..self.mappings.len())?;
        let mapping = &self.mappings[number];
        let length = mapping.file.metadata().unwrap().len() as usize;
        let offset = self.rng.choice(0..length.min(MAPPED_BYTES))?;
        // SAFETY: the offset is within both the file and the mapping, which is never unmapped.
        unsafe { mapping.address.add(offset).write_volatile(self.rng.uppercase() as u8) };
        let call = format!("store in mapping {number} at {offset}");
        Some(Outcome { call, result: Ok("ok".into()) })
    }

    fn truncate(&mut self) -> Option<Outcome> {
        let length = self.rng.i64(0..30);
        if self.rng.bool() {
            let (slot, descriptor) = self.random_held()?;
            let result = plain_result(unsafe { libc::ftruncate(descriptor, length) });
            return Some(Outcome { call: format!("ftruncate #{slot} {length}"), result });
        }
        let place = self.place_to_follow(&[Wanted::File]);
        if !place.is_from_working_folder() {
            return None;
        }
        let result = plain_result(unsafe { libc::truncate(place.path.as_ptr(), length) });
        Some(Outcome { call: format!("truncate {} {length}", place.shown), result })
    }

    fn unlink(&mut self) -> Option<Outcome> {
        let place = self.place(&[Wanted::File, Wanted::Existing]);
        let result = plain_result(if self.uses_older_call(&[&place]) {
            unsafe { libc::unlink(place.path.as_ptr()) }
        } else {
            unsafe { libc::unlinkat(place.folder, place.path.as_ptr(), 0) }
        });
        Some(Outcome { call: format!("unlink {}", place.shown), result })
    }

    fn remove_folder(&mut self) -> Option<Outcome> {
        let place = self.place(&[Wanted::Folder]);
        let result = plain_result(if self.uses_older_call(&[&place]) {
            unsafe { libc::rmdir(place.path.as_ptr()) }
        } else {
            unsafe { libc::unlinkat(place.folder, place.path.as_ptr(), libc::AT_REMOVEDIR) }
        });
        Some(Outcome { call: format!("rmdir {}", place.shown), result })
    }

    fn make_folder(&mut self) -> Option<Outcome> {
        let place = self.place(&[Wanted::Missing]);
        let mode = random_mode(&mut self.rng);
        let result = plain_result(if self.uses_older_call(&[&place]) {
            unsafe { libc::mkdir(place.path.as_ptr(), mode) }
        } else {
            unsafe { libc::mkdirat(place.folder, place.path.as_ptr(), mode) }
        });
        Some(Outcome { call: format!("mkdir {} {mode:o}", place.shown), result })
    }

    fn make_fifo(&mut self) -> Option<Outcome> {
        let place = self.place(&[Wanted::Missing]);
        let mode = random_mode(&mut self.rng);
        let made = check(unsafe { libc::mkfifoat(place.folder, place.path.as_ptr(), mode) });
        let result = made.and_then(|_| pass_byte_through_fifo(&place));
        Some(Outcome { call: format!("mkfifo {} {mode:o}", place.shown), result })
    }

    fn symlink(&mut self) -> Option<Outcome> {
        let place = self.place(&[Wanted::Missing]);
        let target = c_string(self.root.random_link_target(&mut self.rng));
        let result = plain_result(if self.uses_older_call(&[&place]) {
            unsafe { libc::symlink(target.as_ptr(), place.path.as_ptr()) }
        } else {
            unsafe { libc::symlinkat(target.as_ptr(), place.folder, place.path.as_ptr()) }
        });
        let call = format!("symlink {} -> {}", place.shown, self.root.show(target.as_bytes()));
        Some(Outcome { call, result })
    }

    fn link(&mut self) -> Option<Outcome> {
        let from = self.place(&[Wanted::File, Wanted::Existing]);
        let to = self.place(&[Wanted::Missing]);
        let (flags, name) = pick(&mut self.rng, &[(0, ""), (AT_SYMLINK_FOLLOW, " FOLLOW")]);
        let result = plain_result(if flags == 0 && self.uses_older_call(&[&from, &to]) {
            unsafe { libc::link(from.path.as_ptr(), to.path.as_ptr()) }
        } else {
            unsafe {
                libc::linkat(from.folder, from.path.as_ptr(), to.folder, to.path.as_ptr(), flags)
            }
        });
        Some(Outcome { call: format!("link {} {}{name}", from.shown, to.shown), result })
    }

    /// This is how a file from `O_TMPFILE` gets a name. One that has been removed cannot get one.
    fn link_held_file(&mut self) -> Option<Outcome> {
        let (slot, descriptor) =
            self.random_held().filter(|_| !self.may_have_reopened_unnamed_file)?;
        let from = c_string(format!("/proc/self/fd/{descriptor}"));
        let to = self.place(&[Wanted::Missing]);
        let result = plain_result(unsafe {
            libc::linkat(AT_FDCWD, from.as_ptr(), to.folder, to.path.as_ptr(), AT_SYMLINK_FOLLOW)
        });
        Some(Outcome { call: format!("flink #{slot} {}", to.shown), result })
    }

    fn rename(&mut self) -> Option<Outcome> {
        let kind = pick(&mut self.rng, &[Wanted::File, Wanted::Folder, Wanted::Existing]);
        let from = self.place(&[kind]);
        let to = self.place(&[kind, kind, Wanted::Missing, Wanted::Anything]);
        let (flags, name) = match self.rng.u32(..5) {
            0 => (libc::RENAME_NOREPLACE, "rename-noreplace"),
            1 => (libc::RENAME_EXCHANGE, "rename-exchange"),
            _ => (0, "rename"),
        };
        let old = from.path.as_ptr();
        let new = to.path.as_ptr();
        let result = plain_result(if flags != 0 {
            unsafe { libc::renameat2(from.folder, old, to.folder, new, flags) }
        } else if self.uses_older_call(&[&from, &to]) {
            unsafe { libc::rename(old, new) }
        } else {
            unsafe { libc::renameat(from.folder, old, to.folder, new) }
        });
        Some(Outcome { call: format!("{name} {} {}", from.shown, to.shown), result })
    }

    /// The root is left alone, since weir lets no command change the workspace's own mode.
    fn change_mode(&mut self) -> Option<Outcome> {
        let mode = random_mode(&mut self.rng);
        if one_in(&mut self.rng, 3) {
            let (slot, descriptor) = self.random_held()?;
            if self.root.is(status_at(descriptor, c"", 0)) {
                return None;
            }
            let result = plain_result(unsafe { libc::fchmod(descriptor, mode) });
            return Some(Outcome { call: format!("fchmod #{slot} {mode:o}"), result });
        }
        let place = self.place_to_follow(&[Wanted::Existing]);
        if self.root.is(place.status(0)) {
            return None;
        }
        let result = plain_result(if self.uses_older_call(&[&place]) {
            unsafe { libc::chmod(place.path.as_ptr(), mode) }
        } else {
            unsafe { libc::fchmodat(place.folder, place.path.as_ptr(), mode, 0) }
        });
        Some(Outcome { call: format!("chmod {} {mode:o}", place.shown), result })
    }

    fn set_times(&mut self) -> Option<Outcome> {
        let seconds = self.rng.i64(1_000_000_000..1_500_000_000);
        let times = [
            libc::timespec { tv_sec: 0, tv_nsec: libc::UTIME_OMIT },
            libc::timespec { tv_sec: seconds, tv_nsec: 0 },
        ];
        let call;
        let status;
        if one_in(&mut self.rng, 3) {
            let (slot, descriptor) = self.random_held()?;
            let changed = check(unsafe { libc::futimens(descriptor, times.as_ptr()) });
            status = changed.and_then(|_| status_at(descriptor, c"", 0));
            call = format!("futimens #{slot} {seconds}");
        } else {
            let place = self.place_to_follow(&[Wanted::Existing]);
            let (flags, name) = pick(&mut self.rng, &[(0, ""), (AT_SYMLINK_NOFOLLOW, " NOFOLLOW")]);
            if flags != 0 && place.is_descriptor_link {
                return None;
            }
            let changed = check(unsafe {
                libc::utimensat(place.folder, place.path.as_ptr(), times.as_ptr(), flags)
            });
            status = changed.and_then(|_| place.status(flags));
            call = format!("utimensat {} {seconds}{name}", place.shown);
        }
        // The root's time is not read back, since the test edits files there meanwhile.
        let result = status.map(|status| {
            if self.root.is(Ok(status)) { "ok".into() } else { status.st_mtime.to_string() }
        });
        Some(Outcome { call, result })
    }

    fn set_umask(&mut self) -> Option<Outcome> {
        let mask = pick(&mut self.rng, &[0, 0o002, 0o022, 0o027, 0o077, 0o222]);
        let earlier = unsafe { libc::umask(mask) };
        Some(Outcome { call: format!("umask {mask:o}"), result: Ok(format!("was {earlier:o}")) })
    }

    fn change_folder(&mut self) -> Option<Outcome> {
        if one_in(&mut self.rng, 3) {
            let (slot, descriptor) = self.random_held()?;
            let result = plain_result(unsafe { libc::fchdir(descriptor) });
            return Some(Outcome { call: format!("fchdir #{slot}"), result });
        }
        let place = self.place_to_follow(&[Wanted::Folder]);
        if !place.is_from_working_folder() {
            return None;
        }
        let result = plain_result(unsafe { libc::chdir(place.path.as_ptr()) });
        Some(Outcome { call: format!("chdir {}", place.shown), result })
    }

    /// The child shares the open files and mappings, but has a umask and working folder of its own.
    fn fork(&mut self) -> Option<Outcome> {
        let child_rng = self.rng.fork();
        // SAFETY: this program has one thread.
        let child = check(unsafe { libc::fork() }).unwrap();
        if child == 0 {
            self.rng = child_rng;
            self.run(&format!("{}.", self.step), 5);
            std::process::exit(0);
        }
        let mut status = 0;
        check(unsafe { libc::waitpid(child, &mut status, 0) }).unwrap();
        assert_eq!(status, 0, "a forked child failed");
        Some(Outcome { call: "fork".into(), result: Ok("ok".into()) })
    }
}

/// The count of links is left out, since weir may keep a removed file by a link of its own.
fn describe(status: &libc::stat) -> String {
    if is_kind(status, libc::S_IFREG) {
        format!("mode {:o}, {} bytes", status.st_mode, status.st_size)
    } else {
        format!("mode {:o}", status.st_mode)
    }
}

/// The C library's `open` makes the call `openat`, but static programs still make this one.
#[cfg(target_arch = "x86_64")]
fn open_with_older_call(place: &Place, flags: c_int, mode: u32) -> io::Result<OwnedFd> {
    // SAFETY: the path is a C string.
    new_descriptor(unsafe { libc::syscall(libc::SYS_open, place.path.as_ptr(), flags, mode) } as _)
}

#[cfg(not(target_arch = "x86_64"))]
fn open_with_older_call(place: &Place, flags: c_int, mode: u32) -> io::Result<OwnedFd> {
    // SAFETY: the path is a C string.
    new_descriptor(unsafe { libc::open(place.path.as_ptr(), flags, mode) })
}

fn pass_byte_through_fifo(place: &Place) -> io::Result<String> {
    let reader = open_at(place.folder, &place.path, libc::O_RDONLY | libc::O_NONBLOCK, 0)?;
    let writer = open_at(place.folder, &place.path, libc::O_WRONLY, 0)?;
    File::from(writer).write_all(b"x")?;
    let length = File::from(reader).read(&mut [0; 2])?;
    Ok(format!("{length} byte passed"))
}
