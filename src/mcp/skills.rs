//! A server's prompts and resources as skills. Each body is fetched with the listing, so that it is
//! pinned too.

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

use super::{exchange::request_error, item::McpItem, listing::OTHER_LIST_TIMEOUT};
use crate::{
    error::{Error, Result},
    skills::{Skill, SkillLocation, SkillSource},
};

/// The limit per source, because every request contains each skill's description.
const MAX_SKILLS: usize = 200;
const PARALLEL_READS: usize = 8;
const MEDIA_TYPE: &str = "text/x-skill+markdown";
/// The field that marks a skill which only the user may invoke.
const USERS_ONLY: &str = "disable-model-invocation";

/// Fetches the skills that `source` selects. Returns each one's name, with its text to pin or the
/// reason why it is unusable.
pub async fn fetch(
    peer: &Peer<RoleClient>,
    source: &SkillSource,
    prompts: &[Value],
    resources: &[Value],
) -> Vec<(String, Result<Value>)> {
    let prompts = prompts
        .iter()
        .filter(|prompt| source.takes_prompts && source.includes(field(prompt, "name")));
    let resources =
        resources.iter().filter(|resource| source.takes_resources && is_skill(resource));
    let deadline = Instant::now() + OTHER_LIST_TIMEOUT;
    let read_one = async |(index, listed): (usize, &Value)| {
        let skill = if index < MAX_SKILLS {
            let read = timeout_at(deadline, read(peer, listed)).await;
            read.unwrap_or_else(|_| Err(Error::failed("the server did not send it in time")))
        } else {
            Err(Error::failed(format!("one source can have at most {MAX_SKILLS} skills")))
        };
        let name = skill.as_ref().map_or(field(listed, "name"), |skill| &skill.name).to_owned();
        (name, skill.and_then(|skill| skill.validate(source.max_bytes)).map(to_listed))
    };
    // Collected first, because the compiler cannot see that a stream over these closures is `Send`.
    let reads = Vec::from_iter(resources.chain(prompts).enumerate().map(read_one));
    let mut all: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).collect().await;
    all.retain(|(name, _)| source.includes(name));
    all
}

/// Returns a skill in the form of a listed entry, which is how it is pinned.
fn to_listed(skill: Skill) -> Value {
    json!({
        "name": skill.name, "description": skill.description, "body": skill.body,
        USERS_ONLY: (!skill.is_for_model).then_some(true),
    })
}

/// Builds a skill from its pinned text.
pub fn from_pinned(item: &McpItem, server: &str) -> Skill {
    let body = field(&item.text, "body");
    let skill =
        Skill::new(&item.name, item.description(), body, SkillLocation::Server(server.into()));
    Skill { is_for_model: item.text[USERS_ONLY] != true, ..skill }
}

/// Whether a resource is a skill's main file. Its other files are `skill://` resources too.
fn is_skill(resource: &Value) -> bool {
    let is_main =
        |path: &str| path.ends_with("/SKILL.md") || !path.contains('/') && !path.ends_with(".json");
    field(resource, "mimeType").starts_with(MEDIA_TYPE)
        || field(resource, "uri").strip_prefix("skill://").is_some_and(is_main)
}

/// Fetches the body of a listed resource or prompt.
async fn read(peer: &Peer<RoleClient>, listed: &Value) -> Result<Skill> {
    let (name, uri) = (field(listed, "name"), listed["uri"].as_str());
    if items(listed, "arguments").any(|argument| argument["required"] == true) {
        return Err(Error::failed("it is a prompt that needs arguments"));
    }
    let request: ClientRequest = match uri {
        Some(uri) => ReadResourceRequest::new(ReadResourceRequestParams::new(uri)).into(),
        None => GetPromptRequest::new(GetPromptRequestParams::new(name)).into(),
    };
    let body = fetch_text(peer, request).await?;
    let skill = Skill::new(name, field(listed, "description"), &body, SkillLocation::Config);
    if uri.is_some() && skill.body.starts_with("---") { skill.parse_header() } else { Ok(skill) }
}

/// Sends a request for a resource or a prompt, and returns the text in the answer.
pub(super) async fn fetch_text(peer: &Peer<RoleClient>, request: ClientRequest) -> Result<String> {
    let answer = json!(peer.send_request(request).await.map_err(request_error)?);
    let parts = items(&answer, "contents")
        .chain(items(&answer, "messages").map(|message| &message["content"]));
    let texts: Vec<&str> =
        parts.filter_map(|part| part.get("resource").unwrap_or(part)["text"].as_str()).collect();
    Ok(texts.join("\n\n"))
}

fn field<'a>(value: &'a Value, name: &str) -> &'a str {
    value[name].as_str().unwrap_or_default()
}

fn items<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[name].as_array().into_iter().flatten()
}
