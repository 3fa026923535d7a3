//! Deciding what a sandboxed MCP server may read and change, on systems where a file broker
//! enforces its view in place of mounts.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::io::Errno;

use crate::{
    sandbox::{
        BlockedAction, FileOperation, FileToRead, NotPerformed, PathCategory, PathRestriction,
        RedactedCopy, SandboxView, Supervisor,
    },
    workspace::{
        Workspace,
        zones::{Region, describe_file},
    },
};

/// The [`Supervisor`] of a sandboxed MCP server. It enforces a fixed [`SandboxView`], and never
/// asks for approval.
pub struct ServerSupervisor {
    workspace: Arc<Workspace>,
    view: SandboxView,
}

impl ServerSupervisor {
    /// Creates a supervisor that enforces `view`.
    pub fn new(workspace: Arc<Workspace>, view: SandboxView) -> Self {
        Self { workspace, view }
    }

    fn is_in_own_layer(&self, path: &Path) -> bool {
        self.workspace.region(path) == Region::Weir && !self.view.is_visible(path)
    }

    fn may_change(&self, path: &Path) -> bool {
        // The only paths of weir's state that the broker passes on are in the server's own private
        // layer.
        self.is_in_own_layer(path)
            || self.view.may_change(path) && !self.view.overlaps_restriction(path)
    }
}

impl Supervisor for ServerSupervisor {
    fn check_read(&self, file: &FileToRead<'_>) -> Result<Option<RedactedCopy>, NotPerformed> {
        let Self { workspace, view } = self;
        let path = file.path;
        if view.restriction_on(path) == Some(PathRestriction::Hide) {
            return Err(Errno::ACCESS.into());
        }
        match workspace.layout().category_of(path) {
            PathCategory::Credentials => Err(Errno::ACCESS.into()),
            _ if view.is_visible(path) || path.parent().is_none() => Ok(None),
            PathCategory::Unknown => Err(Errno::ACCESS.into()),
            PathCategory::Settings => {
                let copy =
                    workspace.settings_copies.get(workspace.layout().usual_name_of(path), false);
                Ok(Some(RedactedCopy::Text(copy.ok_or(Errno::ACCESS)?.text)))
            }
            category
                if !file.is_folder() && workspace.is_secret(Region::Machine(category), file) =>
            {
                Err(Errno::ACCESS.into())
            }
            _ => Ok(None),
        }
    }

    fn may_change_privately(&self, path: &Path) -> bool {
        let is_readable =
            |metadata| matches!(self.check_read(&describe_file(path, &metadata)), Ok(None));
        matches!(self.workspace.layout().category_of(path), PathCategory::Toolchain { .. })
            && path.metadata().is_ok_and(is_readable)
    }

    fn change(
        &self,
        operation: FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed> {
        let is_allowed = match operation {
            FileOperation::Move { from, to, .. } | FileOperation::Link { from, to } => {
                self.may_change(from) && self.may_change(to)
            }
            // The server may create or change a folder above a guarded path, but not replace it.
            FileOperation::Create(path) | FileOperation::ChangeAttributes(path)
                if self.view.may_change(path) =>
            {
                self.view.restriction_on(path).is_none()
            }
            FileOperation::Create(path)
            | FileOperation::ChangeAttributes(path)
            | FileOperation::CreateSymlink(path)
            | FileOperation::Write(path)
            | FileOperation::NameOpenFile(path)
            | FileOperation::Remove(path) => self.may_change(path),
        };
        if is_allowed { Ok(carry_out()?) } else { Err(Errno::ACCESS.into()) }
    }

    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf> {
        self.is_name_of(file, last_path).then(|| last_path.into())
    }

    fn report_blocked(&self, _: BlockedAction<'_>) {}
}
