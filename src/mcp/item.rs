//! A server's text that the model would follow: a tool, a prompt, a skill or its instructions.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    config::QuarantineMode,
    error::{Error, Result},
    quarantine,
    text::{self, mask},
    types::{JsonMap, Origin},
};

/// The size limit for one item's definition.
const MAX_ITEM_BYTES: usize = 256 << 10;
/// The fields of a listed entry that are pinned. The others are discarded.
const PINNED_FIELDS: [&str; 8] = [
    "title",
    "description",
    "inputSchema",
    "outputSchema",
    "annotations",
    "arguments",
    "body",
    "disable-model-invocation",
];

/// The name of the item with a server's own instructions. No URI is like it.
const OWN_INSTRUCTIONS: &str = "instructions";

/// What sort of thing an [`McpItem`] is. Pins store these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemKind {
    /// The server's own instructions, or a resource that is an agent's instruction.
    Instructions,
    Tool,
    Prompt,
    Skill,
}

/// One thing that a server lists: the unit that weir pins and the user reviews.
///
/// Its serialized form is stored in the pins and hashed into a review's digest.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct McpItem {
    pub kind: ItemKind,
    /// The server's own name for the item.
    pub name: String,
    /// An object with those of the [`PINNED_FIELDS`] that the server gave.
    pub text: Value,
}

impl McpItem {
    /// Makes an item of a server's instructions.
    pub fn instructions(text: &str) -> Result<Self> {
        let entry = json!({"name": OWN_INSTRUCTIONS, "description": text});
        Self::from_listed(ItemKind::Instructions, &entry)
    }

    /// Makes an item of the resource `uri`, whose text is an agent's instruction.
    pub fn agent_instruction(uri: &str, text: &str) -> Result<Self> {
        Self::from_listed(ItemKind::Instructions, &json!({"name": uri, "body": text}))
    }

    /// Returns the URI of its resource, if it is an agent's instruction.
    pub fn instruction_uri(&self) -> Option<&str> {
        (self.kind == ItemKind::Instructions && self.name != OWN_INSTRUCTIONS).then_some(&self.name)
    }

    /// Makes an item of one entry in a server's list, with known credentials masked.
    pub fn from_listed(kind: ItemKind, listed: &Value) -> Result<Self> {
        let name = listed["name"].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| Error::failed("it has no name"))?;
        let given = PINNED_FIELDS.into_iter().filter(|field| !listed[field].is_null());
        let fields: JsonMap = given.map(|field| (field.into(), listed[field].clone())).collect();
        let json = json!([name, fields]).to_string();
        if json.len() > MAX_ITEM_BYTES {
            let problem =
                format!("its definition is over the limit of {} KiB", MAX_ITEM_BYTES >> 10);
            return Err(Error::failed(problem));
        }
        // A pin is stored with credentials masked, and must still compare as equal.
        let (name, text) = match mask::apply(&json) {
            std::borrow::Cow::Borrowed(_) => (name.into(), fields.into()),
            masked => serde_json::from_str(&masked)
                .map_err(|_| Error::failed("it contains a credential"))?,
        };
        Ok(Self { kind, name, text })
    }

    /// Returns what identifies the item within its server.
    pub fn key(&self) -> (ItemKind, String) {
        (self.kind, self.name.clone())
    }

    /// Returns how messages refer to the item.
    pub fn label(&self) -> String {
        let name = text::clip(&self.name, 100);
        match self.kind {
            _ if let Some(uri) = self.instruction_uri() => super::agent_instructions::label(uri),
            ItemKind::Instructions => "its instructions".into(),
            ItemKind::Tool => name.into_owned(),
            ItemKind::Prompt => format!("the prompt {name}"),
            ItemKind::Skill => format!("the skill {name}"),
        }
    }

    /// Returns its description, or else its title.
    pub fn description(&self) -> &str {
        self.text["description"].as_str().or(self.text["title"].as_str()).unwrap_or_default()
    }

    /// Formats the whole item for a review. The server's text is indented, so that it cannot
    /// imitate weir's headings.
    pub fn review_text(&self) -> String {
        let section = |name: &str, value: &Value| {
            let body = match value {
                Value::String(text) => text.clone(),
                other => serde_yaml::to_string(other).unwrap_or_else(|_| format!("{other:#}")),
            };
            format!("{name}:\n  {}\n", body.trim_end_matches('\n').replace('\n', "\n  "))
        };
        let mut page = String::new();
        if self.kind != ItemKind::Instructions {
            page += &section("name", &self.name.as_str().into());
        }
        for (name, value) in self.text.as_object().into_iter().flatten() {
            page += &section(name, value);
        }
        page
    }

    /// Returns the passages that the scanner flags as a possible prompt injection.
    pub fn flagged_text(&self, mode: QuarantineMode) -> Vec<String> {
        fn gather(value: &Value, all: &mut String) {
            match value {
                Value::String(text) => all.extend([text, "\n"]),
                Value::Array(items) => {
                    for item in items {
                        gather(item, all);
                    }
                }
                Value::Object(fields) => {
                    for (key, value) in fields {
                        all.extend([key, "\n"]);
                        gather(value, all);
                    }
                }
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
        let mut all = format!("{}\n", self.name);
        gather(&self.text, &mut all);
        let flags = quarantine::scan(&all, &Origin::Mcp(String::new()), mode);
        flags.into_iter().map(|flag| flag.matched).collect()
    }
}
