//! What a command asks for beside its access: a path, a host or a variable.

use std::{env, path::Path};

use serde::Deserialize;

use crate::{
    error::{Error, Result},
    policy::{Need, Script, Target, Zone},
    sandbox::{self, git_settings},
    tools::ToolContext,
    types::{Access, HostPattern},
};

const MOST_NEEDS: usize = 20;
const FORMS: &str = "write `read PATH`, `host NAME:PORT` or `env NAME`";
const VERBS_THAT_COMMIT: [&str; 7] =
    ["am", "cherry-pick", "commit", "merge", "pull", "rebase", "revert"];

const SIGNS_NOTHING: [&str; 9] = [
    "--abort",
    "--dry-run",
    "--ff-only",
    "--no-commit",
    "--no-gpg-sign",
    "--no-sign",
    "--quit",
    "--show-current-patch",
    "--squash",
];

/// Models give a list, or one item with no list round it.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum WrittenNeeds {
    Several(Vec<String>),
    One(String),
}

/// How a git command can get at the key that it must sign with.
pub(super) enum Signing {
    WithFile(Need),
    /// Only a program outside the sandbox has the key.
    WithAgent,
}

impl WrittenNeeds {
    pub fn read(&self, context: &ToolContext) -> Result<Vec<Need>> {
        let written = match self {
            Self::Several(all) => &all[..],
            Self::One(one) => std::slice::from_ref(one),
        };
        if written.len() > MOST_NEEDS {
            return Err(Error::failed(format!(
                "needs takes at most {MOST_NEEDS} items; name a folder for the files in it"
            )));
        }
        let mut needs = Vec::new();
        for text in written.iter().filter(|text| !text.trim().is_empty()) {
            let unusable = Error::failed(format!("cannot use `{text}` in needs"));
            needs.push(read_one(text, context).map_err(|why| unusable.because(why))?);
        }
        Ok(needs)
    }
}

fn read_one(text: &str, context: &ToolContext) -> Result<Need> {
    match text.parse() {
        Ok(Target::Read(path)) => {
            let place = context.checkpoints.place_to_read(&path).map_err(Error::wrap)?;
            if !place.path.exists() && place.zone != Zone::Workspace {
                return Err(Error::failed("there is no such path; write `~` for the home folder"));
            }
            Ok(Need::Read(place))
        }
        Ok(Target::Host(pattern)) => {
            let with_port = pattern
                .only_host()
                .or_else(|| format!("{pattern}:443").parse::<HostPattern>().ok()?.only_host());
            with_port.map(Need::Host).ok_or(Error::failed("name one host, with no wildcard"))
        }
        Ok(Target::Variable(name)) if env::var_os(&name).is_none() => {
            Err(Error::failed("the user has no such variable"))
        }
        Ok(Target::Variable(name)) if context.shell.withholds(&name) => {
            Err(Error::failed("it holds a key of weir's own"))
        }
        Ok(Target::Variable(name)) => Ok(Need::Variable(name)),
        Ok(Target::Write(_)) => Err(Error::failed(
            "to write outside the workspace, use access host, or have the user add the folder",
        )),
        Ok(_) | Err(_) => Err(Error::failed(FORMS)),
    }
}

pub(super) fn can_be_met_by_part_of_a_sandbox(need: &Need, context: &ToolContext) -> bool {
    match need {
        Need::Read(place) => {
            place.zone == Zone::Readable || context.workspace.contains(&place.path)
        }
        Need::Host(_) => false,
        Need::Variable(_) => true,
    }
}

/// What the command needs for signing, if it makes a commit or a tag that git is set to sign. It blocks.
pub(super) fn signing(script: &Script, access: Access, context: &ToolContext) -> Option<Signing> {
    let uses =
        Vec::from_iter(script.uses_of_git().filter(|(_, given)| !has_flag(given, &SIGNS_NOTHING)));
    let commits = uses.iter().any(|(verb, _)| VERBS_THAT_COMMIT.contains(verb));
    let tags = uses.iter().any(|(verb, given)| {
        *verb == "tag" && given.len() > 1 && !has_flag(given, &["-d", "-l", "--list"])
    });
    if access != Access::Git || !commits && !tags {
        return None;
    }
    let listing = sandbox::git(context.workspace.start(), &["config", "--list", "--null"]).ok()?;
    let listing = String::from_utf8_lossy(&listing);
    let setting = |key: &str| {
        git_settings(&listing).filter(|(name, _)| *name == key).last().map(|(_, value)| value)
    };
    let is_on = |key| {
        setting(key)
            .is_some_and(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
    };
    let asks_to_sign = uses.iter().any(|(verb, given)| {
        has_flag(given, &["-S", "--gpg-sign"]) && VERBS_THAT_COMMIT.contains(verb)
            || *verb == "tag" && has_flag(given, &["-s", "--sign"])
    });
    if !(asks_to_sign || commits && is_on("commit.gpgsign") || tags && is_on("tag.gpgsign")) {
        return None;
    }
    let key_file = setting("user.signingkey")
        .filter(|_| setting("gpg.format") == Some("ssh") && setting("gpg.ssh.program").is_none());
    let place = key_file.and_then(|file| {
        context.checkpoints.place_to_read(Path::new(file.trim_end_matches(".pub"))).ok()
    });
    Some(match place.filter(|place| has_no_passphrase(&place.path)) {
        Some(place) => Signing::WithFile(Need::Read(place)),
        None => Signing::WithAgent,
    })
}

fn has_flag(given: &[String], flags: &[&str]) -> bool {
    given.iter().any(|word| flags.contains(&word.as_str()))
}

/// Every OpenSSH key whose cipher is `none` starts with the same bytes.
fn has_no_passphrase(key: &Path) -> bool {
    key.is_file()
        && std::fs::read_to_string(key)
            .is_ok_and(|text| text.contains("b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"))
}
