//! Two file operations that need unsafe code: an overwrite that survives weir being killed, and
//! creating a special file.

use std::{ffi::CString, fs::File, io, os::unix::ffi::OsStrExt, path::Path};

use rustix::process::{Pid, WaitOptions, setsid, waitpid};

use crate::store;

/// Runs [`store::overwrite`] in a forked process, which finishes even if weir is killed. It blocks.
pub fn overwrite_in_fork(file: &File, content: &[u8]) -> io::Result<()> {
    // SAFETY: the child makes only system calls, so it needs no lock that another thread held.
    let writer = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            // In a new session, a signal to weir's whole process group does not reach the writer.
            let _ = setsid();
            let error = store::overwrite(file, content).err();
            let code = error.map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO));
            // SAFETY: it ends the process, and runs none of weir's destructors.
            unsafe { libc::_exit(code) }
        }
        pid => Pid::from_raw(pid),
    };
    let ended = rustix::io::retry_on_intr(|| waitpid(writer, WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(code) => Err(io::Error::from_raw_os_error(code)),
        None => Err(io::Error::other("the process that was writing it was killed")),
    }
}

/// Creates a named pipe, a socket file, or the whiteout device with which an overlay hides a file.
/// `file_type` is the type bits of a mode.
pub fn make_node(path: &Path, file_type: u32) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the kernel only reads the string, which outlives the call.
    match unsafe { libc::mknod(path.as_ptr(), (file_type | 0o600) as libc::mode_t, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
