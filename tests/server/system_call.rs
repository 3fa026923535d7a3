//! Small helpers for making system calls through `libc`, where a test must choose the very call.

use std::{
    ffi::{CStr, CString, c_int},
    io,
    mem::MaybeUninit,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

pub fn c_string(bytes: impl AsRef<[u8]>) -> CString {
    CString::new(bytes.as_ref()).unwrap()
}

/// Turns the result of a call that sets `errno` into a `Result`.
pub fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Takes over the descriptor that a call has just returned.
pub fn new_descriptor(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(check(result)?) })
}

pub fn open_at(folder: RawFd, path: &CStr, flags: c_int, mode: u32) -> io::Result<OwnedFd> {
    // SAFETY: the path is a C string.
    new_descriptor(unsafe { libc::openat(folder, path.as_ptr(), flags, mode) })
}

/// An empty path stands for `folder` itself, which can then be any kind of file.
pub fn status_at(folder: RawFd, path: &CStr, flags: c_int) -> io::Result<libc::stat> {
    let mut status = MaybeUninit::uninit();
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the path is a C string, and a call that succeeds fills `status`.
    unsafe {
        check(libc::fstatat(folder, path.as_ptr(), status.as_mut_ptr(), flags))?;
        Ok(status.assume_init())
    }
}

pub fn is_kind(status: &libc::stat, kind: libc::mode_t) -> bool {
    status.st_mode & libc::S_IFMT == kind
}
