//! Keeping a guard from loading code that the model has written, by whatever way it is led there.
//!
//! Files that the model must be free to edit, such as `package.json` and `tsconfig.json`, can send an
//! import anywhere, so reading the guard's scripts cannot find all its code. But a guard does not know
//! what to inspect until it has read its event. Any code that its interpreter opens before that, it is loading.

use std::{
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    time::{Duration, UNIX_EPOCH},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::CommandSupervisor;
use crate::{
    sandbox::FileToRead,
    workspace::hook_code::{has_script_ending, is_launcher},
};

/// The endings of compiled modules, and of the files that Python runs at its start.
const OTHER_CODE_ENDINGS: [&str; 5] = ["node", "pth", "pyc", "so", "wasm"];
const EXECUTABLE_BY_ANYONE: u32 = 0o111;

impl CommandSupervisor {
    /// Treats the command as a guard that is starting, until it has emptied the pipe with its `event`.
    pub fn watch_start_of_guard(&self, event: OwnedFd) {
        self.event_of_guard.get_or_init(|| event);
    }

    /// Whether a starting guard would load `file`, and the model may have written it.
    pub(super) fn is_new_code_for_guard(&self, file: &FileToRead<'_>) -> bool {
        let Some(event) = self.event_of_guard.get() else { return false };
        let ending = file.path.extension().unwrap_or_default();
        let is_code = has_script_ending(file.path)
            || OTHER_CODE_ENDINGS.iter().any(|known| ending == *known)
            || ending.is_empty() && file.mode & EXECUTABLE_BY_ANYONE != 0;
        is_code
            && !file.is_folder()
            && self.checkpoints.workspace().contains(file.path)
            // Only the user can have changed those.
            && !self.protection.is_code_of_hooks(file.path)
            && !is_used_up(event)
            && self.has_changed_since_weir_started(file)
            && file.reader.is_none_or(may_be_interpreter)
    }

    /// It goes by the time of the last change to the inode, which no command can set.
    fn has_changed_since_weir_started(&self, file: &FileToRead<'_>) -> bool {
        let Ok(metadata) = file.path.metadata() else { return true };
        let since_epoch = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        UNIX_EPOCH + since_epoch >= self.checkpoints.began
    }
}

/// Whether a thread may run what it reads. A program such as git only looks at it.
fn may_be_interpreter(thread: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{thread}/exe"));
    program.ok().is_none_or(|program| is_launcher(&program.to_string_lossy()))
}

/// Whether everything has been written to a pipe, and read from it.
fn is_used_up(pipe: &OwnedFd) -> bool {
    let mut waiting = [PollFd::new(pipe, PollFlags::IN)];
    poll(&mut waiting, Some(&Timespec::default())).is_ok() && waiting[0].revents() == PollFlags::HUP
}
