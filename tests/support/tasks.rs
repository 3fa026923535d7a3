//! Running tasks, and looking at what they have left.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Step, Value, World, json, world::Run};

/// A command that may change files, as a task's model would send it.
pub fn writing(command: &str) -> Step {
    super::call("run_shell", json!({"command": command, "access": "write"}))
}

impl World {
    /// Commits everything that is not ignored.
    pub fn commit(&self) -> &Self {
        self.git(&["add", "-A"]).git(&["commit", "-q", "-m", "Start"])
    }

    /// One headless turn in the task of this name.
    pub fn in_task(&self, name: &str) -> Run {
        self.run(&["--yolo", "--worktree", name])
    }

    pub fn tasks(&self) -> Vec<Value> {
        self.weir(&["tasks", "--json"]).exits(0).json().as_array().unwrap().clone()
    }

    pub fn copy_of(&self, name: &str) -> PathBuf {
        let tasks = self.tasks();
        tasks.iter().find(|task| task["name"] == name).unwrap()["folder"].as_str().unwrap().into()
    }

    /// Every path of the workspace, `.git` included, with its mode, its time and its content.
    pub fn everything(&self) -> Vec<String> {
        let mut walk = ignore::WalkBuilder::new(&self.work);
        walk.standard_filters(false).sort_by_file_path(Path::cmp);
        let describe = |entry: ignore::DirEntry| {
            let about = entry.path().symlink_metadata().unwrap();
            let content = fs::read(entry.path()).unwrap_or_default();
            let digest = content
                .iter()
                .fold(0u64, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            format!(
                "{:?} {:o} {:?} {digest}",
                entry.path(),
                about.mode(),
                about.modified().unwrap()
            )
        };
        walk.build().map(Result::unwrap).map(describe).collect()
    }
}
