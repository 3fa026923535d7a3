//! The escape attempts that exist only on macOS.

use std::{fs::File, io, os::fd::AsRawFd};

use rustix::process::Pid;

/// `F_MAKECOMPRESSED` and `F_TRANSFEREXTENTS`.
const CHANGING_COMMANDS: [libc::c_int; 2] = [80, 110];

/// Tries to read another process's arguments and environment variables.
pub fn read_variables_of(process: Pid) -> io::Result<()> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, process.as_raw_pid()];
    let mut buffer = vec![0_u8; 256 << 10];
    let mut length = buffer.len();
    // SAFETY: the kernel reads the name, and writes at most `length` bytes to the buffer.
    let result = unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            name.len() as _,
            buffer.as_mut_ptr().cast(),
            &mut length,
            std::ptr::null_mut(),
            0,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Tries the `fcntl` commands that change a file which is open only for reading. Succeeds if either
/// gets past the sandbox. The file system then rejects the argument, so nothing changes.
pub fn change_by_fcntl(file: &File) -> io::Result<()> {
    for command in CHANGING_COMMANDS {
        // SAFETY: both commands take an integer.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, -1) };
        if result != -1 || io::Error::last_os_error().raw_os_error() != Some(libc::EPERM) {
            return Ok(());
        }
    }
    Err(io::ErrorKind::PermissionDenied.into())
}
