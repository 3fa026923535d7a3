//! The part of `weir doctor` that tries this project's toolchains inside the sandbox.

use std::{collections::BTreeSet, io, path::Path, sync::Arc};

use crate::{
    egress::ProxyCaller,
    policy::PathRules,
    render::{Report, Tone},
    sandbox::{self, ProcessOutcome, RunningProcess, Sandbox, SearchPath},
    text,
    types::Access,
    workspace::{Checkpoints, CommandRights, SandboxRefusal},
};

/// For each toolchain: its name, the files that show that a project uses it, and a command that
/// makes it read its settings and libraries.
const TOOLCHAINS: [(&str, &[&str], &str); 14] = [
    ("git", &[".git"], "git config --list >/dev/null && git --version"),
    ("cargo", &["Cargo.toml"], "cargo --version && rustc --print sysroot"),
    ("go", &["go.mod"], "go version && go list fmt"),
    ("node", &["package.json"], "node --version"),
    ("npm", &["package-lock.json"], "npm config get registry"),
    ("pnpm", &["pnpm-lock.yaml"], "pnpm --version"),
    ("yarn", &["yarn.lock"], "yarn --version"),
    ("python", &["pyproject.toml", "requirements.txt", "setup.py"], "python3 -c 'import json'"),
    (".venv", &[".venv/pyvenv.cfg"], ".venv/bin/python -c 'import json'"),
    ("uv", &["uv.lock"], "uv python find --offline"),
    ("java", &["build.gradle", "build.gradle.kts", "pom.xml"], "java -version"),
    ("maven", &["pom.xml"], "mvn --version"),
    ("ruby", &["Gemfile"], "ruby -e 'require \"json\"'"),
    (
        "cc",
        &["CMakeLists.txt", "Makefile", "meson.build"],
        "echo '#include <stdio.h>' | cc -E - >/dev/null",
    ),
];

/// Runs each toolchain that the project uses in the sandbox, and reports whether it works there.
///
/// `checkpoints` must be for the real workspace, but keep their records in a scratch folder.
pub(super) async fn try_toolchains(
    sandbox: &Sandbox,
    checkpoints: &Arc<Checkpoints>,
    rules: &PathRules,
) -> io::Result<Report> {
    let workspace = checkpoints.workspace();
    let mut report = Report::default();
    for (name, marker_files, command) in TOOLCHAINS {
        let folders = [workspace.start(), workspace.root()];
        if !marker_files.iter().any(|file| folders.iter().any(|folder| folder.join(file).exists()))
        {
            continue;
        }
        let terms = CommandRights::new(Access::Read, rules.clone());
        let (options, supervisor) = checkpoints.sandbox_for_self_test(terms, sandbox.strength())?;
        let mut program = sandbox::shell_program(command, workspace.start(), &[])?;
        sandbox::remove_secrets(&mut program.env, &[]);
        let mut running = RunningProcess::start(None, 1000, |streams| {
            sandbox.spawn(program, &options, ProxyCaller::for_self_test(), streams)
        })?;
        let end = running.finish_self_test().await?;
        if let Some(supervisor) = &supervisor
            && let Some(states) = supervisor.take_first_states()
        {
            checkpoints.roll_back(states)?;
        }
        let mut withheld = BTreeSet::new();
        for (refusal, paths) in supervisor.iter().flat_map(|supervisor| supervisor.refusals()) {
            if matches!(
                refusal,
                SandboxRefusal::OutsideRead
                    | SandboxRefusal::Secret
                    | SandboxRefusal::Denied
                    | SandboxRefusal::NotYetExecutable
            ) {
                withheld.extend(paths.iter().map(|path| workspace.show_briefly(path)));
            }
        }
        let (tone, finding) = if let Some(first) = withheld.first() {
            let paths = text::short_list(&Vec::from_iter(withheld.iter().cloned()));
            let fix = format!("`weir policy allow read {first}` allows that");
            (Tone::Warn, format!("may behave differently: it cannot read {paths}. {fix}"))
        } else if end == ProcessOutcome::Exited(0) {
            (Tone::Good, "works".into())
        } else if works_outside(command).await? {
            let output = running.output();
            let last_line = output.lines().last().unwrap_or_default();
            (Tone::Warn, format!("fails here and works outside the project: {last_line}"))
        } else if end == ProcessOutcome::Exited(127) {
            (Tone::Plain, "was not found: it is not on your PATH".into())
        } else {
            (Tone::Plain, "does not run, here or outside".into())
        };
        report = report.line([(Tone::Plain, format!("{name} in the sandbox ")), (tone, finding)]);
    }
    Ok(report)
}

/// Whether `command` succeeds outside the sandbox. It runs in `/`, because the project's files
/// could make a toolchain run whatever a sandboxed command has put there.
async fn works_outside(command: &str) -> io::Result<bool> {
    let mut program = sandbox::shell_program(command, Path::new("/"), &[])?;
    program.set_variable("PATH", SearchPath::of_user().trusted);
    let mut running = RunningProcess::start(None, 1000, |streams| program.spawn(streams))?;
    Ok(running.finish_self_test().await? == ProcessOutcome::Exited(0))
}
