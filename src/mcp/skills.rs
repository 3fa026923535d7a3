//! A server's prompts and resources as skills. Each body is fetched with the listing, so that it is pinned too.

use futures::{StreamExt, stream};
use rmcp::{
    Peer, RoleClient,
    model::{
        ClientRequest, GetPromptRequest, GetPromptRequestParams, ReadResourceRequest,
        ReadResourceRequestParams,
    },
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{exchange::error_of, item::Item, listing::SIDE_LIST_TIMEOUT};
use crate::{
    error::{Error, Result},
    skills::{Home, Skill, SkillSource},
};

/// Each one's description is in every request.
const MOST_SKILLS: usize = 200;
const SIDE_BY_SIDE: usize = 8;
const MEDIA_TYPE: &str = "text/x-skill+markdown";
const USERS_ONLY: &str = "disable-model-invocation";

/// Each one's name as listed, and its text as it is to be pinned.
pub async fn fetch(
    peer: &Peer<RoleClient>,
    source: &SkillSource,
    prompts: &[Value],
    resources: &[Value],
) -> Vec<(String, Result<Value>)> {
    let prompts =
        prompts.iter().filter(|prompt| source.takes_prompts && source.takes(field(prompt, "name")));
    let resources =
        resources.iter().filter(|resource| source.takes_resources && is_skill(resource));
    let deadline = Instant::now() + SIDE_LIST_TIMEOUT;
    let one = async |(index, listed): (usize, &Value)| {
        let skill = if index < MOST_SKILLS {
            timeout_at(deadline, read(peer, listed))
                .await
                .unwrap_or_else(|_| Err(Error::failed("it did not come in time")))
        } else {
            Err(Error::failed(format!("a source gives up to {MOST_SKILLS} skills")))
        };
        let name = skill.as_ref().map_or(field(listed, "name"), |skill| &skill.name).to_owned();
        let text = |skill: Skill| json!({"name": skill.name, "description": skill.description, "body": skill.body, USERS_ONLY: (!skill.is_for_model).then_some(true)});
        (name, skill.and_then(|skill| skill.checked(source.max_bytes)).map(text))
    };
    // Collected first, since the compiler cannot see that a stream over these closures is `Send`.
    let reads = Vec::from_iter(resources.chain(prompts).enumerate().map(one));
    let mut all: Vec<_> = stream::iter(reads).buffered(SIDE_BY_SIDE).collect().await;
    all.retain(|(name, _)| source.takes(name));
    all
}

pub fn pinned(item: &Item, server: &str) -> Skill {
    let skill = Skill::new(
        &item.name,
        item.description(),
        field(&item.text, "body"),
        Home::Server(server.into()),
    );
    Skill { is_for_model: item.text[USERS_ONLY] != true, ..skill }
}

/// The other files of a skill are `skill://` resources too.
fn is_skill(resource: &Value) -> bool {
    let is_main =
        |path: &str| path.ends_with("/SKILL.md") || !path.contains('/') && !path.ends_with(".json");
    field(resource, "mimeType").starts_with(MEDIA_TYPE)
        || field(resource, "uri").strip_prefix("skill://").is_some_and(is_main)
}

async fn read(peer: &Peer<RoleClient>, listed: &Value) -> Result<Skill> {
    let (name, uri) = (field(listed, "name"), listed["uri"].as_str());
    if items(listed, "arguments").any(|argument| argument["required"] == true) {
        return Err(Error::failed("it is a prompt that needs arguments"));
    }
    let request: ClientRequest = match uri {
        Some(uri) => ReadResourceRequest::new(ReadResourceRequestParams::new(uri)).into(),
        None => GetPromptRequest::new(GetPromptRequestParams::new(name)).into(),
    };
    let answer = json!(peer.send_request(request).await.map_err(error_of)?);
    let parts = items(&answer, "contents")
        .chain(items(&answer, "messages").map(|message| &message["content"]));
    let texts: Vec<&str> =
        parts.filter_map(|part| part.get("resource").unwrap_or(part)["text"].as_str()).collect();
    let skill = Skill::new(name, field(listed, "description"), &texts.join("\n\n"), Home::Config);
    if uri.is_some() && skill.body.starts_with("---") { skill.with_header() } else { Ok(skill) }
}

fn field<'a>(value: &'a Value, name: &str) -> &'a str {
    value[name].as_str().unwrap_or_default()
}

fn items<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[name].as_array().into_iter().flatten()
}
