//! Tells the model and the user what the sandbox blocked a command from doing. The file broker
//! knows, so nothing is guessed from the command's output.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    gate::ToolOutput, sandbox::ResourceLimit, text, tools::ToolContext, workspace::SandboxRefusal,
};

/// The folders of services that any program tries when it looks up a user or a host, and that it
/// works without.
const SYSTEM_SERVICE_FOLDERS: [&str; 4] =
    ["/run/dbus", "/run/nscd", "/run/systemd", "/var/lib/sss"];

/// Adds a remark to `output` for each kind of refusal, and warns the user of the serious ones.
pub(super) fn explain(
    mut output: ToolOutput,
    context: &ToolContext,
    mut refusals: BTreeMap<SandboxRefusal, BTreeSet<PathBuf>>,
    has_succeeded: bool,
) -> ToolOutput {
    let caches = refusals.get(&SandboxRefusal::SharedCache).cloned().unwrap_or_default();
    if refusals.contains_key(&SandboxRefusal::DeniedInHistory) {
        refusals.remove(&SandboxRefusal::DeniedInPack);
    }
    for (refusal, mut paths) in refusals {
        if refusal == SandboxRefusal::OutsideWrite {
            paths.retain(|path| !caches.iter().any(|cache| path.starts_with(cache)));
        }
        paths.retain(|path| !has_succeeded || !matters_only_on_failure(&refusal, path));
        let paths = Vec::from_iter(paths.iter().map(|path| context.workspace.show_briefly(path)));
        let Some(first) = paths.first() else { continue };
        let remark = describe_refusal(&refusal, &text::short_list(&paths), first);
        if matches!(
            refusal,
            SandboxRefusal::Protected(_)
                | SandboxRefusal::NewCodeForGuard
                | SandboxRefusal::Unrecorded(_)
                | SandboxRefusal::OverLimit(_)
        ) {
            context.ask.warn(remark.replacen("It", "a command", 1).trim_end_matches('.'));
        }
        output = output.remark(remark);
    }
    output
}

/// Whether a refusal is so common and harmless that it is reported only if the command failed.
fn matters_only_on_failure(refusal: &SandboxRefusal, path: &Path) -> bool {
    match refusal {
        // `git status` and `git diff` try to refresh the index, and work without doing so.
        SandboxRefusal::NeedsGit => path.ends_with("index.lock"),
        SandboxRefusal::HostChannel => {
            SYSTEM_SERVICE_FOLDERS.iter().any(|folder| path.starts_with(folder))
        }
        // Programs tune their own process, and pnpm tries each folder for its store.
        SandboxRefusal::OutsideWrite => {
            let name = path.file_name().unwrap_or_default();
            path.starts_with("/proc") || name.as_encoded_bytes().starts_with(b"_tmp_")
        }
        SandboxRefusal::WithoutCredentials
        | SandboxRefusal::DeniedInPack
        | SandboxRefusal::Namespace
        | SandboxRefusal::Device
        | SandboxRefusal::SharedCache => true,
        _ => false,
    }
}

fn describe_refusal(refusal: &SandboxRefusal, paths: &str, first: &str) -> String {
    let remedy = format!("If it needs that, run it again with needs [\"read {first}\"].");
    match refusal {
        SandboxRefusal::OverLimit(limit) => {
            let (what, key) = match *limit {
                ResourceLimit::Processes(max) => (format!("{max} processes and threads"), "processes"),
                ResourceLimit::Memory(max) => (format!("{} of memory", text::size(max)), "memory"),
                ResourceLimit::TemporaryFiles(max) => (format!("{} in /tmp", text::size(max)), "tmp"),
            };
            format!("It was stopped at the limit of {what}, which the user can set with sandbox.limits.{key}.")
        }
        SandboxRefusal::Secret if first.starts_with("~/.gnupg") => {
            format!("It was kept from {paths}. Signing with gpg needs access host.")
        }
        SandboxRefusal::Secret => format!("These secret files were withheld from it: {paths}. {remedy}"),
        SandboxRefusal::OutsideRead => {
            format!("It was kept from reading {paths}, outside the workspace. {remedy}")
        }
        SandboxRefusal::BroadListing => {
            format!("It was kept from listing {paths}; needs [\"read PATH\"] asks for a folder there.")
        }
        SandboxRefusal::OriginalOfTask => {
            format!("It was kept from reading {paths}, in the user's own workspace; use the copy in the working folder.")
        }
        SandboxRefusal::WeirFiles => {
              format!("It was kept from reading {paths}, which is weir's own config or state.")
          }
        SandboxRefusal::Denied => format!(
              "It was kept from reading {paths}, which a rule denies; git may wrongly show such a file as changed."
          ),
        SandboxRefusal::DeniedInHistory | SandboxRefusal::DeniedInPack => {
            "Git's copies of a file that a rule denies were withheld from it; the repository is not damaged.".into()
        }
        SandboxRefusal::WithoutCredentials => format!("It read {paths} without the credentials. {remedy}"),
        SandboxRefusal::OnlyInHostTmp => {
            format!("The sandbox has its own /tmp, and {paths} is in the user's. {remedy}")
        }
        SandboxRefusal::NotYetExecutable => {
            format!("It could not start {paths}, which was not known when it began. Run it again.")
        }
        SandboxRefusal::HostChannel => format!(
            "It was kept from {paths}, which leads to a process of the user's. That needs access host, or for a TCP port needs [\"host localhost:PORT\"]."
        ),
        SandboxRefusal::InOtherLayer => format!(
            "It did not have {paths}, which was installed in the sandbox and is kept from commands with access git; a hook may have missed it."
        ),
        SandboxRefusal::Namespace => {
            "It was kept from making a user namespace, as browsers and containers do for a sandbox of their own; turn that off, or use access host.".into()
        }
        SandboxRefusal::OtherProcess => {
            "It was kept from signalling a process that it had not started. Stop a job with the job tool; any other process needs access host.".into()
        }
        SandboxRefusal::Device => format!("It was kept from the device {paths}, which needs access host."),
        SandboxRefusal::SharedCache => {
            format!("It could not add to the user's cache in {paths}. Later commands get a private one, so run it again.")
        }
        SandboxRefusal::NeedsWrite => {
              format!("It was kept from changing {paths}, which needs access write.")
          }
        SandboxRefusal::NeedsGit => format!("It was kept from changing {paths}: .git needs access git."),
        SandboxRefusal::Protected(what) => format!(
            "It was kept from changing {paths}, which is protected as {what} and needs access host."
        ),
        SandboxRefusal::PackagesOfGuard => format!(
            "It was kept from changing {paths}, which needs the user's approval, since a guard hook loads packages from there."
        ),
        SandboxRefusal::NewCodeForGuard => format!(
            "It was kept from loading {paths} as part of a guard hook, because that has changed since weir started. After a restart it would run in the guard, so the user should look at it first."
        ),
        SandboxRefusal::OutsideWrite if first.starts_with("/tmp/") => {
            format!("It was kept from changing {paths}, which is the user's; use another name, or $TMPDIR.")
        }
        SandboxRefusal::OutsideWrite => format!(
            "It was kept from changing {paths}, which is outside the workspace and needs access host, or the user to add its folder to sandbox.write."
        ),
        SandboxRefusal::OnlyInPrivateLayer => {
            format!("It made {paths} only in the sandbox's private layer; the user's real home folder needs access host.")
        }
        SandboxRefusal::NoRoom => {
            format!("It was kept from changing {paths}, whose old content cannot be saved for undo.")
        }
        SandboxRefusal::Unrecorded(why) => format!(
            "It was kept from changing {paths}, since no change could be recorded for undo: {why}."
        ),
    }
}

/// Tells the model which variables were withheld from a command that failed, first those that
/// appear in `seen`. Reading a variable makes no system call, so weir cannot know which one the
/// command missed.
pub(super) fn explain_variables(
    output: ToolOutput,
    withheld: &[String],
    seen: &[&str],
) -> ToolOutput {
    const MOST_NAMED: usize = 12;
    let mut names = Vec::from_iter(withheld.iter().map(String::as_str));
    names.sort_by_key(|name| !seen.iter().any(|text| text.contains(name)));
    let Some(first) = names.first().copied() else { return output };
    let more = match names.len().saturating_sub(MOST_NAMED) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    names.truncate(MOST_NAMED);
    output.remark(format!(
        "These variables were withheld from it: {}{more}. If it needs one, run it again with needs [\"env {first}\"].",
        names.join(", ")
    ))
}
