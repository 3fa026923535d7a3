//! `mcp add` and `secret`: puts servers in the config and stores their secrets.

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::status;
use crate::{
    auth::Secrets,
    commands::table::GivenIn,
    config::{self, ServerEndpoint},
    engine::Conversation,
    error::{Error, ErrorKind, Result},
    import::{self, ServerDraft},
    render::{Report, Tone},
    text,
    yaml::Node,
};

/// Shows the forms of `mcp add`, and the servers that it knows by name.
pub fn catalog(given_in: GivenIn) -> Report {
    let mcp = given_in.mcp_command();
    let known = import::catalog();
    let rows = known.iter().map(|server| {
        [(Tone::Strong, format!("  {}", server.name)), (Tone::Plain, server.about.clone())]
    });
    let usage = format!(
        "{mcp} add NAME -- COMMAND [ARG…]\n{mcp} add NAME URL\n{mcp} add NAME, for one of these:"
    );
    let json =
        known.iter().map(|server| json!({"name": server.name, "about": server.about})).collect();
    Report::plain(usage).table(rows).with_json(json)
}

/// Adds a server to the config, after a test connection if `test_first`. If the test or the save
/// fails, neither the config nor any secret is changed.
pub async fn add(
    conversation: &Conversation,
    draft: &ServerDraft,
    test_first: bool,
    given_in: GivenIn,
) -> Result<Report> {
    let mcp = given_in.mcp_command();
    let config = conversation.engine.config();
    let server =
        conversation.project.hub.standalone(&config.read_server(&draft.name, &draft.entry)?);
    let stored = draft.store_secrets()?;
    let tested = if test_first { Some(server.test_connection().await) } else { None };
    let (trial, needs_login) = match tested {
        None => (None, false),
        Some(Ok(trial)) => (Some(trial), false),
        Some(Err(error)) if error.kind == ErrorKind::NeedsLogin => (None, true),
        Some(Err(error)) => {
            let hint = "Nothing was added. To add it untested, pass --no-test.";
            return Err(Error::wrap(error).hint(hint));
        }
    };
    config::save_server(&config.source.path, &draft.name, Some(&draft.entry))?;
    stored.keep();
    let mut report = Report::default();
    if let Some(trial) = &trial {
        server.pin_test_result(trial)?;
        report = status::test_passed(&server, trial);
    }

    let name = &draft.name;
    report = report.text(Tone::Good, format!("Added {name} to {}.", config.source.path.display()));
    report = report.then(super::search::offer_web_search(&config, draft));
    for secret in draft.secret_names() {
        let hint = format!("`weir mcp secret {name} {secret}` replaces it");
        report = report.text(Tone::Plain, format!("{secret} is kept outside the config; {hint}."));
    }
    if needs_login {
        report = report.text(Tone::Warn, format!("It needs a login. Run `{mcp} login {name}`."));
    } else if server.config().tools.risk.is_empty() {
        let hint = format!("`{mcp} tools {name}` lists them");
        report =
            report.text(Tone::Plain, format!("weir asks before each of its tools runs. {hint}."));
    }
    Ok(report.with_json(json!({
        "added": name,
        "secrets": draft.secret_names(),
        "test": trial.map(|trial| status::trial_json(&server, &trial)),
        "needs_login": needs_login,
    })))
}

/// Stores a new value for a server's secret. `name` is a secret that is already stored, a `${NAME}`
/// in the server's entry, or an environment variable for a stdio server.
pub fn replace_secret(
    conversation: &Conversation,
    server: &str,
    name: &str,
    value: impl FnOnce() -> Result<SecretString>,
) -> Result<Report> {
    let config = conversation.engine.config();
    let secrets = Secrets::of(server, &conversation.engine.dirs);
    let server = config.server(server)?;
    server.check_editable()?;
    let stored = secrets.used_by(server);
    let variables: Vec<&str> =
        server.templates().into_iter().flat_map(|template| template.variables()).collect();
    let hint = "In a running weir, /mcp reload applies it.";
    let mut report = Report::good(format!("Stored {name} for {}. {hint}", server.name));
    match (stored.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)), &server.endpoint) {
        (Some((_, file)), _) => secrets.write(file, &value()?)?,
        // The entry stays as it is written, because a changed entry would count as another server,
        // with no pins.
        (None, _) if variables.contains(&name) => {
            let dotenv = config.vars.dotenv_path();
            config::save_variable(&dotenv, name, value()?.expose_secret())?;
            let is_overridden = std::env::var(name).is_ok_and(|value| !value.is_empty());
            let caveat = if is_overridden { ", but your environment overrides it" } else { "" };
            report = report.text(Tone::Plain, format!("It is in {}{caveat}.", dotenv.display()));
        }
        (None, ServerEndpoint::Stdio(_)) => {
            let file = secrets.new_file(name);
            secrets.write(&file, &value()?)?;
            let reference = Node::Scalar(secrets.reference(&file));
            config::save_server_value(
                &config.source.path,
                &server.name,
                &["env", name],
                reference,
            )?;
        }
        (None, ServerEndpoint::Remote(_)) => {
            let known: Vec<&str> =
                stored.iter().map(|(own, _)| own.as_str()).chain(variables).collect();
            let fallback = format!("first write ${{{name}}} into one of its `headers`");
            let advice = text::did_you_mean_or(name, &known, &fallback);
            return Err(Error::usage(format!("{} has no secret {name}; {advice}", server.name)));
        }
    }
    Ok(report.with_json(json!({"server": server.name, "stored": name})))
}
