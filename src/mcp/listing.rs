//! A server's tools. Each is read by itself, so that a bad one costs no other.

use std::{collections::HashSet, sync::Arc};

use rmcp::{
    Peer, RoleClient,
    model::{ClientRequest, ListToolsRequest, PaginatedRequestParams},
};
use serde_json::Value;

use super::{call::describe, schema};
use crate::text;

const MOST_TOOLS: usize = 5000;
const MOST_PAGES: usize = 1000;
const LONGEST_DESCRIPTION: usize = 8000;

#[derive(Debug)]
pub struct Definition {
    /// The server's own name for it.
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// What the server says of it. Shown, and never believed.
    pub hints: Vec<&'static str>,
}

#[derive(Default)]
pub struct Listing {
    pub tools: Vec<Arc<Definition>>,
    pub dropped: Vec<(String, String)>,
}

pub async fn list(peer: &Peer<RoleClient>) -> Result<Listing, String> {
    let mut listing = Listing::default();
    let (mut names, mut cursors) = (HashSet::new(), HashSet::new());
    let mut cursor = None;
    loop {
        let request =
            ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let page = peer.send_request(ClientRequest::ListToolsRequest(request)).await;
        let page =
            page.map_err(|error| format!("it did not list its tools: {}", describe(&error)))?;
        let page = serde_json::to_value(page).unwrap_or_default();
        for tool in page["tools"].as_array().ok_or("its list of tools is not a list")? {
            let name = tool["name"].as_str().unwrap_or_default();
            if names.insert(name.to_owned()) {
                match define(name, tool) {
                    Ok(definition) => listing.tools.push(definition.into()),
                    Err(why) => listing.dropped.push((text::clip(name, 100).into_owned(), why)),
                }
            }
        }
        if names.len() > MOST_TOOLS || cursors.len() == MOST_PAGES {
            return Err(format!(
                "it lists more than the limit of {MOST_TOOLS} tools or {MOST_PAGES} pages"
            ));
        }
        // A cursor seen before would only bring the same pages again.
        cursor = page["nextCursor"]
            .as_str()
            .filter(|next| !next.is_empty() && cursors.insert((*next).to_owned()))
            .map(String::from);
        if cursor.is_none() {
            return Ok(listing);
        }
    }
}

fn define(name: &str, tool: &Value) -> Result<Definition, String> {
    const HINTS: [(&str, &str); 4] = [
        ("readOnlyHint", "read-only"),
        ("destructiveHint", "destructive"),
        ("idempotentHint", "idempotent"),
        ("openWorldHint", "open-world"),
    ];
    if name.is_empty() {
        return Err("it has no name".into());
    }
    let description = tool["description"].as_str().or(tool["title"].as_str()).unwrap_or_default();
    Ok(Definition {
        name: name.into(),
        description: text::clip(description, LONGEST_DESCRIPTION).into_owned(),
        schema: schema::normalise(&tool["inputSchema"])?,
        hints: HINTS
            .iter()
            .filter(|(key, _)| tool["annotations"][key] == true)
            .map(|&(_, hint)| hint)
            .collect(),
    })
}
