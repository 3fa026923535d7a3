//! A shell command from the user's config, which runs outside the sandbox without a question. So it
//! must run nothing that the model could have written.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use super::{Program, SearchPath, find_program, programs::is_trusted};
use crate::text;

/// Returns a program that runs `command` in `sh`, with only trusted folders on its `PATH`. It starts
/// in `folder`, or in `/` if the model could have written there.
///
/// It fails if a word of the command is the path of a file that the model could have written. A
/// path that the shell has to compute is not noticed.
pub fn trusted_shell_program(command: &str, folder: &Path) -> io::Result<Program> {
    for word in text::split_quoted_words(command) {
        let path = path_named_by(&word, folder);
        if word.contains('/') && path.is_file() && !is_trusted(&path) {
            return Err(io::Error::other(format!(
                "{} is in a folder that weir can change; move it out of the workspace",
                path.display()
            )));
        }
    }
    let cwd = if is_trusted(folder) && folder.is_dir() { folder } else { Path::new("/") };
    let mut program = Program {
        command: find_program("sh")?.into(),
        args: vec!["-c".into(), command.into()],
        env: env::vars_os().collect(),
        cwd: cwd.into(),
    };
    program.set_variable("PATH", SearchPath::of_user().trusted);
    Ok(program)
}

fn path_named_by(word: &str, folder: &Path) -> PathBuf {
    let word = word.trim_end_matches([';', ')']);
    let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
    match (in_home, env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(word),
    }
}
