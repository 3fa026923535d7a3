//! Fetching a server's lists. Each entry is parsed separately, so a bad one does not affect the
//! rest.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use rmcp::{
    Peer, RoleClient,
    model::{
        ClientRequest, CustomRequest, ListPromptsRequest, ListResourceTemplatesRequest,
        ListResourcesRequest, ListToolsRequest, PaginatedRequestParams,
    },
};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    exchange::request_error,
    item::{ItemKind, McpItem},
    skills,
};
use crate::{
    error::{Error, Result},
    skills::SkillSource,
    text,
};

const MAX_ENTRIES: usize = 5000;
const MAX_PAGES: usize = 1000;
/// How many resources are listed for the REPL's Tab completion.
const MAX_COMPLETIONS: usize = 500;
const MAX_BYTES: usize = 64 << 20;
/// How long prompts, resources and skills may delay a server's tools.
pub(super) const OTHER_LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// One of the paginated lists that a server can be asked for.
#[derive(Clone, Copy)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
    Events,
}

/// Everything that a server said it has at one time, before any comparison with the pins.
#[derive(Debug)]
pub struct McpListing {
    pub time: Timestamp,
    pub items: Vec<Arc<McpItem>>,
    /// The name of each entry that is unusable, and the reason.
    pub dropped: Vec<(String, String)>,
    /// Each resource's URI and name, shown only to the user. `None` if the server does not support
    /// resources.
    pub resources: Option<Vec<(String, String)>>,
    /// Whether it seems to have any resources. Some frameworks declare support for every server.
    pub lists_resources: bool,
}

impl ListKind {
    fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
            Self::Events => "events",
        }
    }

    fn request(self, cursor: Option<String>) -> ClientRequest {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        match self {
            Self::Tools => ListToolsRequest::with_param(params).into(),
            Self::Prompts => ListPromptsRequest::with_param(params).into(),
            Self::Resources => ListResourcesRequest::with_param(params).into(),
            Self::Templates => ListResourceTemplatesRequest::with_param(params).into(),
            Self::Events => {
                CustomRequest::new("events/list", Some(serde_json::json!(params))).into()
            }
        }
    }

    /// Fetches pages until the list ends or has at least `enough` entries.
    pub async fn fetch(self, peer: &Peer<RoleClient>, enough: usize) -> Result<Vec<Value>> {
        let key = self.key();
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut cursor = None;
        let mut cursors = HashSet::new();
        let unlisted = |error| Error::failed(format!("it did not list its {key}")).because(error);
        let not_a_list = || Error::failed(format!("its list of {key} is not a list"));
        let over = |limit| Err(Error::failed(format!("it lists more than the limit of {limit}")));
        loop {
            let page = peer.send_request(self.request(cursor)).await;
            let page = page.map_err(request_error).map_err(unlisted)?;
            let mut page = serde_json::to_value(page).unwrap_or_default();
            bytes += page.to_string().len();
            let listed = page.get_mut(key).and_then(Value::as_array_mut);
            entries.append(listed.ok_or_else(not_a_list)?);
            if entries.len() > MAX_ENTRIES && enough > MAX_ENTRIES {
                return over(format!("{MAX_ENTRIES} {key}"));
            }
            if cursors.len() == MAX_PAGES {
                return over(format!("{MAX_PAGES} pages"));
            }
            if bytes > MAX_BYTES {
                return over(format!("{} MiB", MAX_BYTES >> 20));
            }
            // A cursor seen before would only bring the same pages again.
            let next = page["nextCursor"].as_str().map(String::from);
            cursor = next.filter(|next| !next.is_empty() && cursors.insert(next.clone()));
            if cursor.is_none() || entries.len() >= enough {
                return Ok(entries);
            }
        }
    }
}

impl McpListing {
    /// Fetches all the lists, and the skills that `sources` select. Only a failure to list the
    /// tools is an error.
    pub async fn fetch(peer: &Peer<RoleClient>, sources: &[SkillSource]) -> Result<Self> {
        let info =
            peer.peer_info().ok_or_else(|| Error::failed("it did not say what it offers"))?;
        let offers = &info.capabilities;
        let has_prompts = offers.prompts.is_some();
        let has_resources = offers.resources.is_some();
        let fetch = async |list: ListKind, is_offered: bool, enough: usize| {
            if is_offered { list.fetch(peer, enough).await } else { Ok(Vec::new()) }
        };
        let max_resources = if sources.is_empty() { MAX_COMPLETIONS } else { MAX_ENTRIES };
        let (tools, prompts, resources, templates) = tokio::join!(
            fetch(ListKind::Tools, offers.tools.is_some(), usize::MAX),
            timeout(OTHER_LIST_TIMEOUT, fetch(ListKind::Prompts, has_prompts, usize::MAX)),
            timeout(OTHER_LIST_TIMEOUT, fetch(ListKind::Resources, has_resources, max_resources)),
            timeout(OTHER_LIST_TIMEOUT, fetch(ListKind::Templates, has_resources, 1)),
        );
        let lists_resources = [&resources, &templates].into_iter().any(|list| match list {
            Ok(list) => list.as_ref().is_ok_and(|list| !list.is_empty()),
            Err(_still_listing) => true,
        });
        let uri_and_name = |resource: &Value| {
            let name = resource["name"].as_str().unwrap_or_default();
            Some((resource["uri"].as_str()?.into(), name.into()))
        };
        let resources: Vec<Value> = resources.into_iter().flatten().flatten().collect();
        let mut listing = Self {
            time: Timestamp::now(),
            items: Vec::new(),
            dropped: Vec::new(),
            resources: has_resources.then(|| resources.iter().filter_map(uri_and_name).collect()),
            lists_resources,
        };
        if let Some(text) = info.instructions.as_ref().filter(|text| !text.trim().is_empty()) {
            listing.add("its instructions", McpItem::instructions(text));
        }
        listing.add_all(ItemKind::Tool, &tools?);
        let prompts =
            prompts.unwrap_or_else(|_| Err(Error::failed("it did not list them in time")));
        if let Err(why) = &prompts {
            listing.dropped.push(("every prompt".into(), why.to_string()));
        }
        let prompts = prompts.unwrap_or_default();
        listing.add_all(ItemKind::Prompt, &prompts);
        let mut found = Vec::new();
        for source in sources {
            for (name, skill) in skills::fetch(peer, source, &prompts, &resources).await {
                match skill {
                    Ok(skill) => found.push(skill),
                    Err(why) => listing.add(&format!("the skill {name}"), Err(why)),
                }
            }
        }
        listing.add_all(ItemKind::Skill, &found);
        Ok(listing)
    }

    /// Adds the entries of one list. Of those with the same name, only the first is kept.
    fn add_all(&mut self, kind: ItemKind, listed: &[Value]) {
        let mut names = HashSet::new();
        for entry in listed {
            let name = entry["name"].as_str().unwrap_or("?");
            if names.insert(name) {
                self.add(name, McpItem::from_listed(kind, entry));
            }
        }
    }

    fn add(&mut self, name: &str, item: Result<McpItem>) {
        match item {
            Ok(item) => self.items.push(item.into()),
            Err(why) => self.dropped.push((text::clip(name, 100).into_owned(), why.to_string())),
        }
    }
}
