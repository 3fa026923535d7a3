//! `/mcp` and `weir mcp`.

mod add;
mod call;
mod login;
mod lookup;
mod remove;
mod review;
mod status;
mod switch;

use std::sync::Arc;

pub use add::{add, catalog, import, replace_secret};
pub use call::call;
pub use login::{login, logout};
pub use lookup::{ToolLookup, connect_to_find_tool, look_up_tool, tools_named};
pub use remove::Removal;
pub use review::{accept, page_text, review, review_text};
pub use status::{list, test, tier_cell, tool_row, tools};
pub use switch::switch;

use super::{ReplJob, Response, usage};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::Server,
    render::{Report, Tone},
};

pub(super) fn run<'a>(conversation: &'a Conversation, words: &[&str]) -> Result<Response<'a>> {
    let save = words.contains(&"--save");
    let words: Vec<&str> = words.iter().copied().filter(|word| *word != "--save").collect();
    let rest: Vec<String> = words.iter().skip(2).map(|word| (*word).into()).collect();
    let task: super::Task<'a> = match (words.as_slice(), save) {
        ([], false) => return Ok(Response::Show(status::overview(conversation))),
        (["tools", name], false) => {
            return Ok(Response::Show(tools(conversation, &[server(conversation, name)?])));
        }
        (["reload"], false) => reload(conversation),
        (["review"], false) => Box::pin(review::review_all(conversation)),
        (["review", name, ..], false) => {
            let server = server(conversation, name)?;
            Box::pin(async move { review(conversation, &server, &rest).await })
        }
        (["login", name], false) => {
            return Ok(Response::Job(ReplJob::of(
                &format!("/mcp login {name}"),
                login(server(conversation, name)?, true),
            )));
        }
        (["logout", name], false) => Box::pin(logout(server(conversation, name)?)),
        (["test", name], false) => {
            let server = server(conversation, name)?;
            Box::pin(async move { Ok(test(&[server]).await.0) })
        }
        ([verb @ ("enable" | "disable"), name, ..], _) => {
            let (server, on) = (server(conversation, name)?, *verb == "enable");
            Box::pin(async move { switch(conversation, &server, &rest, on, save).await })
        }
        _ => return Err(usage("/mcp")),
    };
    Ok(Response::Later(task))
}

pub fn server(conversation: &Conversation, name: &str) -> Result<Arc<Server>> {
    conversation.engine.config().server(name)?;
    let found = conversation.project.hub.servers().into_iter().find(|server| server.name == name);
    found.ok_or_else(|| Error::failed(format!("{name} is not known yet")))
}

pub fn reload(conversation: &Conversation) -> super::Task<'_> {
    Box::pin(async {
        // A config that is broken is reported by the reload.
        drop(conversation.project.offer_trust().await);
        apply_config(conversation)
    })
}

pub fn apply_config(conversation: &Conversation) -> Result<Report> {
    applied(conversation, "Reloaded the config.")
}

pub(super) fn applied(conversation: &Conversation, heading: &str) -> Result<Report> {
    let changes = conversation
        .project
        .reload()
        .map_err(|error| Error::usage(error).hint("Nothing was changed."))?;
    let groups = [
        ("connecting", changes.started),
        ("unchanged", changes.kept),
        ("stopped", changes.stopped),
    ];
    let listed = groups.iter().filter(|(_, names)| !names.is_empty());
    let rows = listed
        .map(|(what, names)| [(Tone::Faint, format!("  {what}")), (Tone::Plain, names.join(", "))]);
    Ok(Report::of(Tone::Good, heading).table(rows))
}
