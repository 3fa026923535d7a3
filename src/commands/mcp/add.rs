//! `weir mcp add`, `import` and `secret`.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::status;
use crate::{
    auth::Secrets,
    config::{self, Config, Endpoint},
    engine::Conversation,
    error::{Error, Kind, Result},
    import::{self, Draft, Imported},
    render::{Report, Tone},
    text,
    yaml::Node,
};

pub fn catalog() -> Report {
    let known = import::catalog();
    let rows = known
        .iter()
        .map(|one| [(Tone::Strong, format!("  {}", one.name)), (Tone::Plain, one.about.clone())]);
    let usage = "weir mcp add NAME -- COMMAND [ARG…]\nweir mcp add NAME URL\nweir mcp add NAME, for one of these:";
    let json = known.iter().map(|one| json!({"name": one.name, "about": one.about})).collect();
    Report::of(Tone::Plain, usage).table(rows).with_json(json)
}

/// Unless all goes well, neither the config nor a secret is left changed.
pub async fn add(conversation: &Conversation, draft: &Draft, tests: bool) -> Result<Report> {
    let config = conversation.engine.config();
    let server = conversation.project.hub.apart(&config.read_server(&draft.name, &draft.entry)?);
    let stored = draft.store_secrets()?;
    let untested =
        |error| Error::wrap(error).hint("Nothing was added. To add it untested, pass --no-test.");
    let tried = if tests { Some(server.try_out().await) } else { None };
    let needs_login = matches!(&tried, Some(Err(error)) if error.kind == Kind::NeedsLogin);
    let trial = tried.filter(|_| !needs_login).transpose().map_err(untested)?;
    config::save_server(&config.source.path, &draft.name, Some(&draft.entry))?;
    stored.keep();
    trial.iter().try_for_each(|trial| server.pin(trial))?;

    let (name, path) = (&draft.name, config.source.path.display());
    let mut report = trial
        .iter()
        .fold(Report::default(), |report, trial| report.then(status::passed(&server, trial)));
    report = report.text(Tone::Good, format!("Added {name} to {path}."));
    for secret in draft.secret_names() {
        report = report.text(Tone::Plain, format!("{secret} is kept outside the config; `weir mcp secret {name} {secret}` replaces it."));
    }
    if needs_login {
        report = report.text(Tone::Warn, format!("It needs a login. Run `weir mcp login {name}`."));
    } else if server.config().tools.risk.is_empty() {
        report = report.text(
            Tone::Plain,
            format!("Each of its tools asks before it runs. `weir mcp tools {name}` lists them."),
        );
    }
    let trial = trial.map(|trial| status::trial_json(&server, &trial));
    Ok(report.with_json(json!({"added": name, "secrets": draft.secret_names(), "test": trial, "needs_login": needs_login})))
}

/// Starts and dials nothing. The report, and whether no entry was faulty.
pub fn import(
    conversation: &Conversation,
    files: &[PathBuf],
    is_dry_run: bool,
) -> Result<(Report, bool)> {
    let (mut report, mut results, mut is_whole) = (Report::default(), Vec::new(), true);
    let mut config = Config::load(
        conversation.engine.config().source.clone(),
        conversation.project.workspace.root(),
    )?;
    for file in files {
        let found = match import::import(file, conversation.project.workspace.root()) {
            Err(error) if files.len() > 1 => {
                (report, is_whole) = (report.text(Tone::Bad, error.to_string()), false);
                results.push(
                    json!({"file": file, "status": "skipped", "remarks": [error.to_string()]}),
                );
                continue;
            }
            found => found?,
        };
        report = report.text(
            Tone::Strong,
            format!("{}: {}", file.display(), text::count(found.len(), "server")),
        );
        for Imported { name, entry, mut remarks } in found {
            let drafted = Draft::new(&name, &entry, &conversation.engine.dirs)
                .and_then(|draft| Ok((config.read_server(&draft.name, &draft.entry)?, draft)));
            let (tone, status) = match (config.server(&name), drafted) {
                (Ok(own), _) => {
                    remarks = vec![format!("the config already has it, as {}", own.address())];
                    (Tone::Faint, "present")
                }
                (_, Err(problem)) => {
                    (remarks, is_whole) = (vec![problem.to_string()], false);
                    (Tone::Bad, "skipped")
                }
                (_, Ok((server, draft))) => {
                    if !is_dry_run {
                        let stored = draft.store_secrets()?;
                        config::save_server(&config.source.path, &name, Some(&draft.entry))?;
                        stored.keep();
                    }
                    remarks.insert(0, server.address());
                    remarks.extend(
                        draft
                            .secret_names()
                            .iter()
                            .map(|secret| format!("{secret} is kept outside the config")),
                    );
                    let unset = draft
                        .variables()
                        .into_iter()
                        .filter(|variable| config.vars.get(variable).is_none());
                    remarks.extend(unset.map(|variable| format!("it needs {variable}: set that, or run `weir mcp secret {name} {variable}`")));
                    config.servers.push(server);
                    (Tone::Good, if is_dry_run { "would add" } else { "added" })
                }
            };
            report = report.line([(tone, format!("  {status} ")), (Tone::Strong, name.clone())]);
            report = remarks.iter().fold(report, |report, remark| {
                report.line([(Tone::Plain, format!("    {remark}"))])
            });
            results.push(json!({"file": file, "name": name, "status": status, "remarks": remarks}));
        }
    }
    if results.iter().any(|result| result["status"] == "added") {
        report = report.text(
            Tone::Plain,
            "Their tools ask before they run. `weir mcp test` tries each server.",
        );
    }
    Ok((report.with_json(results.into()), is_whole))
}

/// `name` is a secret that is stored already, a `${NAME}` in the server's entry, or a stdio server's variable.
pub fn replace_secret(
    conversation: &Conversation,
    server: &str,
    name: &str,
    value: impl FnOnce() -> Result<SecretString>,
) -> Result<Report> {
    let (config, secrets) =
        (conversation.engine.config(), Secrets::of(server, &conversation.engine.dirs));
    let server = config.server(server)?;
    server.check_editable()?;
    let (stored, dotenv) = (secrets.used_by(server), config.vars.dotenv_path());
    let variables: Vec<&str> =
        server.templates().into_iter().flat_map(|template| template.variables()).collect();
    let mut report = Report::of(
        Tone::Good,
        format!("Stored {name} for {}. A running weir takes it up with /mcp reload.", server.name),
    );
    match (stored.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)), &server.endpoint) {
        (Some((_, file)), _) => secrets.write(file, &value()?)?,
        // The entry stays as it is written, or it would be another server, with no pins.
        (None, _) if variables.contains(&name) => {
            config::save_variable(&dotenv, name, value()?.expose_secret())?;
            let outranked = std::env::var(name).is_ok_and(|own| !own.is_empty());
            let place = format!(
                "It is in {}{}.",
                dotenv.display(),
                if outranked { ", but your environment's value outranks it" } else { "" }
            );
            report = report.text(Tone::Plain, place);
        }
        (None, Endpoint::Stdio(_)) => {
            let file = secrets.new_file(name);
            secrets.write(&file, &value()?)?;
            config::save_server_value(
                &config.source.path,
                &server.name,
                &["env", name],
                Node::Scalar(secrets.reference(&file)),
            )?;
        }
        (None, Endpoint::Remote(_)) => {
            let known: Vec<&str> =
                stored.iter().map(|(own, _)| own.as_str()).chain(variables).collect();
            let advice = text::did_you_mean_or(
                name,
                &known,
                &format!("first write ${{{name}}} into one of its `headers`"),
            );
            return Err(Error::usage(format!("{} has no secret {name}; {advice}", server.name)));
        }
    }
    Ok(report.with_json(json!({"server": server.name, "stored": name})))
}
