//! What a server says that it has. Each entry is read by itself, so that a bad one costs no other.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use rmcp::{
    Peer, RoleClient,
    model::{
        ClientRequest, ListPromptsRequest, ListResourceTemplatesRequest, ListResourcesRequest,
        ListToolsRequest, PaginatedRequestParams,
    },
};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    exchange::error_of,
    item::{Item, Kind},
    skills,
};
use crate::{
    error::{Error, Result},
    skills::SkillSource,
    text,
};

const MOST_ENTRIES: usize = 5000;
const MOST_PAGES: usize = 1000;
/// How many the REPL can complete.
const RESOURCES_NAMED: usize = 500;
const MOST_BYTES: usize = 64 << 20;
/// The tools do not wait longer than this for the other lists.
pub(super) const SIDE_LIST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

#[derive(Debug)]
pub struct Listing {
    pub time: Timestamp,
    pub items: Vec<Arc<Item>>,
    /// What cannot be offered, and why.
    pub dropped: Vec<(String, String)>,
    /// Each one's URI and name, for the user alone. Absent if the server has none to read.
    pub resources: Option<Vec<(String, String)>>,
    /// Some frameworks say that every server has resources.
    pub lists_resources: bool,
}

impl List {
    fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    fn request(self, cursor: Option<String>) -> ClientRequest {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        match self {
            Self::Tools => ListToolsRequest::with_param(params).into(),
            Self::Prompts => ListPromptsRequest::with_param(params).into(),
            Self::Resources => ListResourcesRequest::with_param(params).into(),
            Self::Templates => ListResourceTemplatesRequest::with_param(params).into(),
        }
    }

    /// It stops at the first page that brings it to `enough` entries.
    pub async fn fetch(self, peer: &Peer<RoleClient>, enough: usize) -> Result<Vec<Value>> {
        let (key, mut entries, mut bytes) = (self.key(), Vec::new(), 0);
        let (mut cursor, mut cursors) = (None, HashSet::new());
        let unlisted = |error| Error::failed(format!("it did not list its {key}")).because(error);
        let not_a_list = || Error::failed(format!("its list of {key} is not a list"));
        let over = |limit| Err(Error::failed(format!("it lists more than the limit of {limit}")));
        loop {
            let page = peer
                .send_request(self.request(cursor))
                .await
                .map_err(error_of)
                .map_err(unlisted)?;
            let mut page = serde_json::to_value(page).unwrap_or_default();
            bytes += page.to_string().len();
            let listed = page.get_mut(key).and_then(Value::as_array_mut);
            entries.append(listed.ok_or_else(not_a_list)?);
            if entries.len() > MOST_ENTRIES && enough > MOST_ENTRIES {
                return over(format!("{MOST_ENTRIES} {key}"));
            }
            if cursors.len() == MOST_PAGES {
                return over(format!("{MOST_PAGES} pages"));
            }
            if bytes > MOST_BYTES {
                return over(format!("{} MiB", MOST_BYTES >> 20));
            }
            // A cursor seen before would only bring the same pages again.
            cursor = page["nextCursor"]
                .as_str()
                .filter(|next| !next.is_empty() && cursors.insert((*next).to_owned()))
                .map(String::from);
            if cursor.is_none() || entries.len() >= enough {
                return Ok(entries);
            }
        }
    }
}

impl Listing {
    pub async fn fetch(peer: &Peer<RoleClient>, sources: &[SkillSource]) -> Result<Self> {
        let info =
            peer.peer_info().ok_or_else(|| Error::failed("it did not say what it offers"))?;
        let offers = &info.capabilities;
        let fetch = async |list: List, is_offered: bool, enough: usize| {
            if is_offered { list.fetch(peer, enough).await } else { Ok(Vec::new()) }
        };
        let most_resources = if sources.is_empty() { RESOURCES_NAMED } else { MOST_ENTRIES };
        let (tools, prompts, resources, templates) = tokio::join!(
            fetch(List::Tools, offers.tools.is_some(), usize::MAX),
            timeout(SIDE_LIST_TIMEOUT, fetch(List::Prompts, offers.prompts.is_some(), usize::MAX)),
            timeout(
                SIDE_LIST_TIMEOUT,
                fetch(List::Resources, offers.resources.is_some(), most_resources)
            ),
            timeout(SIDE_LIST_TIMEOUT, fetch(List::Templates, offers.resources.is_some(), 1)),
        );
        let lists_resources = [&resources, &templates].into_iter().any(|list| match list {
            Ok(list) => list.as_ref().is_ok_and(|list| !list.is_empty()),
            Err(_still_listing) => true,
        });
        let named = |resource: &Value| {
            Some((
                resource["uri"].as_str()?.into(),
                resource["name"].as_str().unwrap_or_default().into(),
            ))
        };
        let resources: Vec<Value> = resources.into_iter().flatten().flatten().collect();
        let mut listing = Self {
            time: Timestamp::now(),
            items: Vec::new(),
            dropped: Vec::new(),
            resources: offers
                .resources
                .is_some()
                .then(|| resources.iter().filter_map(named).collect()),
            lists_resources,
        };
        if let Some(instructions) =
            info.instructions.as_ref().filter(|text| !text.trim().is_empty())
        {
            listing.add("its instructions", Item::instructions(instructions));
        }
        listing.add_all(Kind::Tool, &tools?);
        let prompts =
            prompts.unwrap_or_else(|_| Err(Error::failed("it did not list them in time")));
        let prompts = prompts
            .inspect_err(|why| listing.dropped.push(("every prompt".into(), why.to_string())))
            .unwrap_or_default();
        listing.add_all(Kind::Prompt, &prompts);
        let mut found = Vec::new();
        for source in sources {
            for (name, skill) in skills::fetch(peer, source, &prompts, &resources).await {
                match skill {
                    Ok(skill) => found.push(skill),
                    Err(why) => listing.add(&format!("the skill {name}"), Err(why)),
                }
            }
        }
        listing.add_all(Kind::Skill, &found);
        Ok(listing)
    }

    fn add_all(&mut self, kind: Kind, listed: &[Value]) {
        let mut names = HashSet::new();
        for entry in listed {
            let name = entry["name"].as_str().unwrap_or("?");
            if names.insert(name) {
                self.add(name, Item::listed(kind, entry));
            }
        }
    }

    fn add(&mut self, name: &str, item: Result<Item>) {
        match item {
            Ok(item) => self.items.push(item.into()),
            Err(why) => self.dropped.push((text::clip(name, 100).into_owned(), why.to_string())),
        }
    }
}
