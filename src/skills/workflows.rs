//! Offering Claude Code's workflow scripts as commands. weir runs no JavaScript, so the model reads
//! the script and takes its steps.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use super::{Skill, SkillLocation, name_from};
use crate::error::{Error, Result};

const HOW_TO_FOLLOW: &str = "It cannot be run here, so read it and take its steps yourself. Each \
    `agent(prompt)` is one call of `delegate` with that prompt, and with any `schema` as the form of \
    the answer. Calls in a `parallel` or one stage of a `pipeline` go in one reply. Work out the rest \
    of its logic exactly, and end with what it returns. Its `args` are: $ARGUMENTS";

/// Returns the command for the script in `file`, which holds `text`.
pub(super) fn workflow_from(text: &str, file: &Path) -> Result<Skill> {
    static DESCRIPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"description:\s*(?:"((?:\\.|[^"\n])+)"|'((?:\\.|[^'\n])+)'|`([^`]+)`)"#)
            .expect("the pattern is valid")
    });
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    // The name becomes part of a body, in which some characters would start a command.
    if name_from(&name) != name {
        return Err(Error::usage("its name may have only letters, digits, `-`, `_` and `.`"));
    }
    let description =
        DESCRIPTION.captures(text).map(|found| found.extract::<1>().1[0].replace('\\', ""));
    let body = format!("Follow the workflow in ${{CLAUDE_SKILL_DIR}}/{name}.js. {HOW_TO_FOLLOW}");
    let location = SkillLocation::File(file.into());
    let skill = Skill::new(&name, description.as_deref().unwrap_or("A workflow"), &body, location);
    Ok(Skill { is_for_model: false, ..skill })
}
