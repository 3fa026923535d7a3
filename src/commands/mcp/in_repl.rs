//! `/mcp add`, `/mcp remove` and `/mcp NAME`, which work on the servers of the running session.

use clap::Subcommand;
use secrecy::SecretString;

use super::{AddContext, ServerRemoval, draft_server, find_server, status};
use crate::{
    commands::{
        help,
        table::{AddArgs, GivenIn, RemoveArgs, ReplMcpVerb},
    },
    config::Config,
    engine::Conversation,
    error::{Error, Result},
    mcp::ServerState,
    protocol::Event,
    render::{Report, Tone},
    text,
};

/// Shows one server in full, as it is now. `name` may also be a verb that the REPL lacks, or a typo.
pub fn show_server(conversation: &Conversation, name: &str) -> Result<Report> {
    if let Ok(server) = find_server(conversation, name) {
        conversation.project.hub.reload_pins();
        return Ok(status::tools(conversation, &[server]));
    }
    let config = conversation.engine.config();
    let verbs = ReplMcpVerb::augment_subcommands(clap::Command::new("mcp"));
    let mut known = Vec::from_iter(config.servers.iter().map(|server| server.name.as_str()));
    known.extend(verbs.get_subcommands().map(clap::Command::get_name));
    let advice = text::did_you_mean(name, &known);
    Err(help::only_on_the_command_line(&format!("mcp {name}"))
        .unwrap_or_else(|| Error::usage(format!("/mcp has no server or verb `{name}`; {advice}"))))
}

/// Adds a server to the config and to the session, or lists the catalog.
pub async fn add(conversation: &Conversation, mut add: AddArgs) -> Result<Report> {
    let Some(name) = add.name.clone() else { return Ok(super::catalog(GivenIn::Repl)) };
    let workspace = &conversation.project.workspace;
    // The file may have gained a server of this name, or an error, since the session read it.
    let config = Config::load(conversation.engine.config().source.clone(), workspace.root())?;
    // There was no shell to do this.
    for word in add.target.iter_mut().filter(|word| word.starts_with("~/")) {
        *word = config.vars.path(word).to_string_lossy().replace("${", "$${");
    }
    let context = AddContext {
        given_in: GivenIn::Repl,
        config: &config,
        dirs: &conversation.engine.dirs,
        start: workspace.start(),
        read_secret: refuse_to_read_secret,
        may_ask: false,
        warn: &|note| conversation.tool_context.ask.warn(note),
    };
    let draft = draft_server(&name, &add, &context)?;
    let report = super::add(conversation, &draft, !add.no_test, GivenIn::Repl).await?;
    Ok(report.then(apply_saved_change(conversation)))
}

fn refuse_to_read_secret(name: &str, _is_only_secret: bool) -> Result<SecretString> {
    Err(Error::usage(format!("the REPL cannot read {name} without showing it"))
        .hint("Run `weir mcp add` in a shell, and then /mcp reload."))
}

/// Removes a server from the config and from the session, once the user has confirmed that.
pub async fn remove(conversation: &Conversation, remove: RemoveArgs) -> Result<Report> {
    let removal = ServerRemoval::of(conversation, &remove.server)?;
    if !remove.yes && !removal.is_confirmed().await {
        return Ok(Report::plain("Nothing was removed."));
    }
    let Ok(server) = find_server(conversation, &remove.server) else {
        return removal.perform().await;
    };
    // Stopped first, so that it cannot write its pins again.
    let was_enabled = server.is_enabled();
    server.set_enabled(false);
    let report = removal.perform().await.inspect_err(|_| server.set_enabled(was_enabled))?;
    let rulebook = &conversation.project.rulebook;
    rulebook.reload_saved()?;
    for rule in rulebook.rules() {
        if rule.server_identity.as_ref() == Some(&server.identity) {
            rulebook.revoke(&rule)?;
        }
    }
    Ok(report.then(apply_saved_change(conversation)))
}

/// Reloads the config. The report is empty unless that fails.
fn apply_saved_change(conversation: &Conversation) -> Report {
    if let Err(error) = conversation.project.reload() {
        let advice =
            "That is saved, but the config did not reload. Correct it, and run /mcp reload.";
        return Report::of(Tone::Warn, advice).text(Tone::Bad, error.to_string());
    }
    announce_connections(conversation);
    Report::default()
}

/// Tells the user when each server that is now connecting is ready, without waiting for that. A
/// server that fails reports so itself.
pub(super) fn announce_connections(conversation: &Conversation) {
    for server in conversation.project.hub.servers() {
        if !matches!(server.state(), ServerState::Connecting) {
            continue;
        }
        let ask = conversation.tool_context.ask.clone();
        tokio::spawn(async move {
            server.wait_until_settled().await;
            if let Some(offer) = server.offer() {
                let tools = text::count(offer.tools.len(), "tool");
                ask.emit(Event::Notice(format!(
                    "MCP server {} is connected, with {tools}.",
                    server.name
                )));
            }
        });
    }
}
