//! Works out what a command needs in addition to its access level: a path, a host or a variable.

use std::{env, path::Path};

use serde::Deserialize;

use crate::{
    error::{Error, Result},
    policy::{CommandNeed, PathZone, RuleTarget, ShellScript},
    sandbox::{self, git_settings},
    tools::ToolContext,
    types::{Access, HostPattern},
};

const MAX_NEEDS: usize = 20;
const FORMS: &str = "write `read PATH`, `host NAME:PORT` or `env NAME`";
const VERBS_THAT_COMMIT: [&str; 7] =
    ["am", "cherry-pick", "commit", "merge", "pull", "rebase", "revert"];

const NON_SIGNING_FLAGS: [&str; 9] = [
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

/// The `needs` argument as models write it: a list, or a single item without a list.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum WrittenNeeds {
    Several(Vec<String>),
    One(String),
}

/// How a git command can get the key that it must sign with.
pub(super) enum GitSigningMethod {
    /// The key is a file with no passphrase, which the command needs to read.
    WithFile(CommandNeed),
    /// Only a program outside the sandbox has the key.
    WithAgent,
}

impl WrittenNeeds {
    /// Parses and checks each need. The error tells the model what to write instead.
    pub fn parse(&self, context: &ToolContext) -> Result<Vec<CommandNeed>> {
        let written = match self {
            Self::Several(all) => &all[..],
            Self::One(one) => std::slice::from_ref(one),
        };
        if written.len() > MAX_NEEDS {
            return Err(Error::failed(format!(
                "needs takes at most {MAX_NEEDS} items; name a folder for the files in it"
            )));
        }
        let mut needs = Vec::new();
        for text in written.iter().filter(|text| !text.trim().is_empty()) {
            let unusable = Error::failed(format!("cannot use `{text}` in needs"));
            needs.push(parse_need(text, context).map_err(|why| unusable.because(why))?);
        }
        Ok(needs)
    }
}

fn parse_need(text: &str, context: &ToolContext) -> Result<CommandNeed> {
    match text.parse() {
        Ok(RuleTarget::Read(pattern)) => {
            let has_wildcard = || Error::failed("name a file or a folder, with no wildcard");
            let path = pattern.as_literal().ok_or_else(has_wildcard)?;
            let place = context.checkpoints.place_to_read(path).map_err(Error::wrap)?;
            if !place.path.exists() && place.zone != PathZone::Workspace {
                return Err(Error::failed("there is no such path; write `~` for the home folder"));
            }
            Ok(CommandNeed::Read(place))
        }
        Ok(RuleTarget::Host(pattern)) => {
            let on_https_port =
                || format!("{pattern}:443").parse::<HostPattern>().ok()?.only_host();
            let with_port = pattern.only_host().or_else(on_https_port);
            with_port.map(CommandNeed::Host).ok_or(Error::failed("name one host, with no wildcard"))
        }
        Ok(RuleTarget::Variable(name)) if env::var_os(&name).is_none() => {
            Err(Error::failed("the user has no such variable"))
        }
        Ok(RuleTarget::Variable(name)) if context.shell.withholds(&name) => {
            Err(Error::failed("it contains a key that weir itself uses"))
        }
        Ok(RuleTarget::Variable(name)) => Ok(CommandNeed::Variable(name)),
        Ok(RuleTarget::Write(_)) => Err(Error::failed(
            "to write outside the workspace, use access host, or have the user add the folder",
        )),
        Ok(_) | Err(_) => Err(Error::failed(FORMS)),
    }
}

/// Whether a partial sandbox can give a command this need.
pub(super) fn partial_sandbox_can_meet(need: &CommandNeed, context: &ToolContext) -> bool {
    match need {
        CommandNeed::Read(place) => {
            place.zone == PathZone::Readable || context.workspace.contains(&place.path)
        }
        CommandNeed::Host(_) => false,
        CommandNeed::Variable(_) => true,
    }
}

/// Returns how the command can sign, if it makes a commit or a tag that git is set to sign. This
/// runs git, so it blocks the thread.
pub(super) fn signing_method(
    script: &ShellScript,
    access: Access,
    context: &ToolContext,
) -> Option<GitSigningMethod> {
    let uses = Vec::from_iter(
        script.git_commands().filter(|(_, given)| !has_flag(given, &NON_SIGNING_FLAGS)),
    );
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
        Some(place) => GitSigningMethod::WithFile(CommandNeed::Read(place)),
        None => GitSigningMethod::WithAgent,
    })
}

fn has_flag(given: &[String], flags: &[&str]) -> bool {
    given.iter().any(|word| flags.contains(&word.as_str()))
}

/// Whether `key` is an unencrypted OpenSSH key. All such keys start with the same bytes.
fn has_no_passphrase(key: &Path) -> bool {
    key.is_file()
        && std::fs::read_to_string(key)
            .is_ok_and(|text| text.contains("b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"))
}
