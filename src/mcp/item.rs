//! A third party's text that the model would follow: a tool, a prompt, a skill, or a server's instructions.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    config::QuarantineMode,
    error::{Error, Result},
    quarantine,
    text::{self, mask},
    types::{JsonMap, Origin},
};

const LARGEST: usize = 256 << 10;
const FIELDS: [&str; 8] = [
    "title",
    "description",
    "inputSchema",
    "outputSchema",
    "annotations",
    "arguments",
    "body",
    "disable-model-invocation",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Instructions,
    Tool,
    Prompt,
    Skill,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub kind: Kind,
    /// The server's own name for it.
    pub name: String,
    pub text: Value,
}

impl Item {
    pub fn instructions(text: &str) -> Result<Self> {
        Self::listed(Kind::Instructions, &json!({"name": "instructions", "description": text}))
    }

    pub fn listed(kind: Kind, listed: &Value) -> Result<Self> {
        let name = listed["name"].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| Error::failed("it has no name"))?;
        let given = FIELDS.into_iter().filter(|field| !listed[field].is_null());
        let fields: JsonMap = given.map(|field| (field.into(), listed[field].clone())).collect();
        let json = json!([name, fields]).to_string();
        if json.len() > LARGEST {
            let problem = format!("its definition is over the limit of {} KiB", LARGEST >> 10);
            return Err(Error::failed(problem));
        }
        // A pin is stored with credentials masked, and must still compare as equal.
        let (name, text) = match mask::apply(&json) {
            std::borrow::Cow::Borrowed(_) => (name.into(), fields.into()),
            masked => {
                serde_json::from_str(&masked).map_err(|_| Error::failed("it holds a credential"))?
            }
        };
        Ok(Self { kind, name, text })
    }

    pub fn key(&self) -> (Kind, String) {
        (self.kind, self.name.clone())
    }

    pub fn label(&self) -> String {
        let name = text::clip(&self.name, 100);
        match self.kind {
            Kind::Instructions => "its instructions".into(),
            Kind::Tool => name.into_owned(),
            Kind::Prompt => format!("the prompt {name}"),
            Kind::Skill => format!("the skill {name}"),
        }
    }

    pub fn description(&self) -> &str {
        self.text["description"].as_str().or(self.text["title"].as_str()).unwrap_or_default()
    }

    /// All of it, for a person to read. Only weir's own headings start at the margin.
    pub fn written_out(&self) -> String {
        let section = |name: &str, value: &Value| {
            let body = match value {
                Value::String(text) => text.clone(),
                other => serde_yaml::to_string(other).unwrap_or_else(|_| format!("{other:#}")),
            };
            format!("{name}:\n  {}\n", body.trim_end_matches('\n').replace('\n', "\n  "))
        };
        let fields = self.text.as_object().into_iter().flatten();
        let name =
            (self.kind != Kind::Instructions).then(|| section("name", &self.name.as_str().into()));
        name.into_iter().chain(fields.map(|(name, value)| section(name, value))).collect()
    }

    /// The text in it that seems to be aimed at the agent.
    pub fn flagged(&self, mode: QuarantineMode) -> Vec<String> {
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
