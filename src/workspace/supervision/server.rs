//! What a confined MCP server may read and change, where a broker stands in for its mounts. Nobody is asked.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::io::Errno;

use crate::{
    sandbox::{Guard, Halt, Incident, Operation, Replacement, Sort, Sought, Supervisor, View},
    workspace::{
        Workspace,
        zones::{Region, sought_at},
    },
};

pub struct ServerSupervisor {
    workspace: Arc<Workspace>,
    view: View,
}

impl ServerSupervisor {
    pub fn new(workspace: Arc<Workspace>, view: View) -> Self {
        Self { workspace, view }
    }

    fn is_in_own_layer(&self, path: &Path) -> bool {
        self.workspace.region(path) == Region::Own && !self.view.shows(path)
    }

    fn may_change(&self, path: &Path) -> bool {
        // The broker lets no path of weir's state through but those of the server's own mirror.
        self.is_in_own_layer(path)
            || self.view.may_change(path) && !self.view.is_guarded_at_or_around(path)
    }
}

impl Supervisor for ServerSupervisor {
    fn check_read(&self, sought: &Sought<'_>) -> Result<Option<Replacement>, Halt> {
        let (workspace, path) = (&self.workspace, sought.path);
        if self.view.guard_over(path) == Some(Guard::Hide) {
            return Err(Errno::ACCESS.into());
        }
        match workspace.surface().sort_of(path) {
            Sort::Credentials => Err(Errno::ACCESS.into()),
            _ if self.view.shows(path) || path.parent().is_none() => Ok(None),
            Sort::Unknown => Err(Errno::ACCESS.into()),
            Sort::Settings => {
                let copy =
                    workspace.copies_of_settings.of(workspace.surface().usual_name_of(path), false);
                Ok(Some(Replacement::Text(copy.ok_or(Errno::ACCESS)?.text)))
            }
            sort if !sought.is_folder() && workspace.is_secret(Region::Machine(sort), sought) => {
                Err(Errno::ACCESS.into())
            }
            _ => Ok(None),
        }
    }

    fn may_change_privately(&self, path: &Path) -> bool {
        matches!(self.workspace.surface().sort_of(path), Sort::Toolchain { .. })
            && path
                .metadata()
                .is_ok_and(|found| matches!(self.check_read(&sought_at(path, &found)), Ok(None)))
    }

    fn change(
        &self,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt> {
        let is_allowed = match operation {
            Operation::Move { from, to, .. } | Operation::Link { from, to } => {
                self.may_change(from) && self.may_change(to)
            }
            // It may make and change a folder above a guarded path, but not put another in its place.
            Operation::Create(path) | Operation::ChangeAttributes(path)
                if self.view.may_change(path) =>
            {
                self.view.guard_over(path).is_none()
            }
            Operation::Create(path)
            | Operation::ChangeAttributes(path)
            | Operation::CreateSymlink(path)
            | Operation::Write(path)
            | Operation::NameOpenFile(path)
            | Operation::Remove(path) => self.may_change(path),
        };
        if is_allowed { Ok(carry_out()?) } else { Err(Errno::ACCESS.into()) }
    }

    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf> {
        self.is_name_of(file, last_path).then(|| last_path.into())
    }

    fn note(&self, _: Incident<'_>) {}
}
