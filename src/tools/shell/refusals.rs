//! Telling the model and the user what a command was refused. The broker knows, so nothing is guessed from its output.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{gate::Output, sandbox::Limit, text, tools::ToolContext, workspace::Refusal};

/// Every program that looks up a user or a host tries these, and does without.
const SERVICES_OF_THE_SYSTEM: [&str; 4] =
    ["/run/dbus", "/run/nscd", "/run/systemd", "/var/lib/sss"];

pub(super) fn explain(
    mut output: Output,
    context: &ToolContext,
    mut refusals: BTreeMap<Refusal, BTreeSet<PathBuf>>,
    has_succeeded: bool,
) -> Output {
    let caches = refusals.get(&Refusal::CacheWasInPlace).cloned().unwrap_or_default();
    if refusals.contains_key(&Refusal::DeniedInHistory) {
        refusals.remove(&Refusal::DeniedInPack);
    }
    for (refusal, mut paths) in refusals {
        if refusal == Refusal::OutsideWrite {
            paths.retain(|path| !caches.iter().any(|cache| path.starts_with(cache)));
        }
        paths.retain(|path| !has_succeeded || !matters_only_on_failure(&refusal, path));
        let paths = Vec::from_iter(paths.iter().map(|path| context.workspace.show_briefly(path)));
        let Some(first) = paths.first() else { continue };
        let remark = remark(&refusal, &text::some_of(&paths), first);
        if matches!(refusal, Refusal::Protected(_) | Refusal::Unrecorded(_) | Refusal::OverLimit(_))
        {
            context.ask.warn(remark.replacen("It", "a command", 1).trim_end_matches('.'));
        }
        output = output.remark(remark);
    }
    output
}

fn matters_only_on_failure(refusal: &Refusal, path: &Path) -> bool {
    match refusal {
        // `git status` and `git diff` try to refresh the index, and do without.
        Refusal::NeedsGit => path.ends_with("index.lock"),
        Refusal::HostChannel => {
            SERVICES_OF_THE_SYSTEM.iter().any(|folder| path.starts_with(folder))
        }
        // Programs tune their own process, and pnpm tries each folder for its store.
        Refusal::OutsideWrite => {
            path.starts_with("/proc")
                || path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"_tmp_"))
        }
        Refusal::LessCredentials
        | Refusal::DeniedInPack
        | Refusal::Namespace
        | Refusal::Device
        | Refusal::CacheWasInPlace => true,
        _ => false,
    }
}

fn remark(refusal: &Refusal, paths: &str, first: &str) -> String {
    let remedy = format!("If it needs that, run it again with needs [\"read {first}\"].");
    match refusal {
        Refusal::OverLimit(limit) => {
            let (what, key) = match *limit {
                Limit::Processes(most) => (format!("{most} processes and threads"), "processes"),
                Limit::Memory(most) => (format!("{} of memory", text::size(most)), "memory"),
                Limit::TemporaryFiles(most) => (format!("{} in /tmp", text::size(most)), "tmp"),
            };
            format!("It was stopped at the limit of {what}, which the user can set with sandbox.limits.{key}.")
        }
        Refusal::Secret if first.starts_with("~/.gnupg") => {
            format!("It was kept from {paths}. Signing with gpg needs access host.")
        }
        Refusal::Secret => format!("These secret files were withheld from it: {paths}. {remedy}"),
        Refusal::OutsideRead => {
            format!("It was kept from reading {paths}, outside the workspace. {remedy}")
        }
        Refusal::Listing => {
            format!("It was kept from listing {paths}; needs [\"read PATH\"] asks for a folder there.")
        }
        Refusal::Own => format!("It was kept from reading {paths}, which is weir's own config or state."),
        Refusal::Denied => format!("It was kept from reading {paths}, which a rule denies; git may wrongly show such a file as changed."),
        Refusal::DeniedInHistory | Refusal::DeniedInPack => {
            "Git's copies of a file that a rule denies were withheld from it; the repository is not damaged.".into()
        }
        Refusal::LessCredentials => format!("It read {paths} without the credentials. {remedy}"),
        Refusal::OnlyInHostTmp => {
            format!("The sandbox has its own /tmp, and {paths} is in the user's. {remedy}")
        }
        Refusal::NotYetExecutable => {
            format!("It could not start {paths}, which was not known when it began. Run it again.")
        }
        Refusal::HostChannel => format!(
            "It was kept from {paths}, which leads to a process of the user's. That needs access host, or for a TCP port needs [\"host localhost:PORT\"]."
        ),
        Refusal::InOtherLayer => format!(
            "It did not have {paths}, which was installed in the sandbox and is kept from commands with access git; a hook may have missed it."
        ),
        Refusal::Namespace => {
            "It was kept from making a user namespace, as browsers and containers do for a sandbox of their own; turn that off, or use access host.".into()
        }
        Refusal::OtherProcess => {
            "It was kept from signalling a process that it had not started. Stop a job with the job tool; any other process needs access host.".into()
        }
        Refusal::Device => format!("It was kept from the device {paths}, which needs access host."),
        Refusal::CacheWasInPlace => {
            format!("It could not add to the user's cache in {paths}. Later commands get a private one, so run it again.")
        }
        Refusal::NeedsWrite => format!("It was kept from changing {paths}, which needs access write."),
        Refusal::NeedsGit => format!("It was kept from changing {paths}: .git needs access git."),
        Refusal::Protected(what) => format!(
            "It was kept from changing {paths}, which is protected as {what} and needs access host."
        ),
        Refusal::OutsideWrite if first.starts_with("/tmp/") => {
            format!("It was kept from changing {paths}, which is the user's; use another name, or $TMPDIR.")
        }
        Refusal::OutsideWrite => format!(
            "It was kept from changing {paths}, which is outside the workspace and needs access host, or the user to add its folder to sandbox.write."
        ),
        Refusal::OnlyInPrivateHome => {
            format!("It made {paths} only in the sandbox's layer over the home; the user's own home needs access host.")
        }
        Refusal::NoRoom => {
            format!("It was kept from changing {paths}, whose old content cannot be kept for undo.")
        }
        Refusal::Unrecorded(why) => format!(
            "It was kept from changing {paths}, since no change could be recorded for undo: {why}."
        ),
    }
}

/// For a command that has failed. Reading a variable makes no system call, so which of them it missed is not known.
pub(super) fn explain_variables(output: Output, withheld: &[String], seen: &[&str]) -> Output {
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
