//! Putting tool calls together from their fragments. Servers disagree on what `index` and `id` mean.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    text,
    types::{Arguments, JsonMap, ToolCall},
};

/// JSON is read to 128 levels, and a log or a request puts some of its own round the arguments.
const DEEPEST: usize = 100;

#[derive(Default)]
pub struct Calls {
    partial: Vec<Partial>,
}

#[derive(Default)]
struct Partial {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    opaque: JsonMap,
}

impl Calls {
    /// For a protocol that says where each call starts. `arguments` are all of them, or none yet.
    pub fn start(&mut self, index: Option<u64>, id: &Value, name: &Value, arguments: &Value) {
        let mut call = Partial::new(index, id, name, arguments);
        if call.arguments == "{}" {
            call.arguments.clear();
        }
        self.partial.push(call);
    }

    pub fn extend(&mut self, index: Option<u64>, more: &str) {
        if let Some(call) = self.partial.iter_mut().rfind(|call| call.index == index) {
            call.arguments += more;
        }
    }

    /// For Chat Completions, which does not.
    pub fn absorb(&mut self, delta: &Value) {
        let function = &delta["function"];
        let mut fragment = Partial::new(
            delta["index"].as_u64(),
            &delta["id"],
            &function["name"],
            &function["arguments"],
        );
        // Gemini signs each call here, and refuses a history without the signature.
        fragment.opaque.extend(
            delta.get("extra_content").map(|extra| ("extra_content".into(), extra.clone())),
        );
        let in_slot = |call: &Partial| fragment.index.is_none() || call.index == fragment.index;
        let by_id = self
            .partial
            .iter()
            .rposition(|call| in_slot(call) && !call.id.is_empty() && call.id == fragment.id);
        match by_id
            .or_else(|| self.partial.iter().rposition(in_slot))
            .map(|found| &mut self.partial[found])
        {
            Some(call) if !call.is_followed_by(&fragment) => call.extend(fragment),
            _ => self.partial.push(fragment),
        }
    }

    /// When the reply was cut short, its last call may be missing anything, and so is not run.
    pub fn finish(self, cut_short: Option<&str>) -> Vec<ToolCall> {
        let mut calls: Vec<ToolCall> = Vec::new();
        let count = self.partial.len();
        for Partial { id, name, arguments, opaque, .. } in self.partial {
            let is_usable = !id.is_empty() && calls.iter().all(|call| call.id != id);
            let arguments = match cut_short.filter(|_| calls.len() + 1 == count) {
                Some(why) => Arguments::Broken {
                    text: arguments,
                    why: format!("the call was cut off, because {why}"),
                },
                None => parse(arguments),
            };
            calls.push(ToolCall {
                id: if is_usable { id } else { format!("call_{}", text::nonce()) },
                name: if name.is_empty() { "unnamed".into() } else { name.into() },
                arguments,
                opaque,
            });
        }
        calls
    }
}

impl Partial {
    fn new(index: Option<u64>, id: &Value, name: &Value, arguments: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let arguments = match arguments {
            Value::Null | Value::String(_) => text(arguments),
            whole => whole.to_string(),
        };
        Self { index, id: text(id), name: text(name), arguments, opaque: JsonMap::new() }
    }

    /// Only a fragment with a name can start a call. Some servers repeat the name in every fragment.
    fn is_followed_by(&self, next: &Self) -> bool {
        let differs = |own: &str, other: &str| !own.is_empty() && !other.is_empty() && own != other;
        let is_whole = || {
            self.arguments.trim_end().ends_with('}')
                && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
        };
        let opens_object = next.arguments.trim_start().starts_with('{')
            || next.arguments.is_empty() && next.id.is_empty();
        !next.name.is_empty()
            && (differs(&self.id, &next.id)
                || differs(&self.name, &next.name)
                || opens_object && is_whole())
    }

    fn extend(&mut self, fragment: Self) {
        for (own, given) in [(&mut self.id, fragment.id), (&mut self.name, fragment.name)] {
            if own.is_empty() {
                *own = given;
            }
        }
        self.arguments += &fragment.arguments;
        self.opaque.extend(fragment.opaque);
    }
}

fn parse(text: String) -> Arguments {
    if text.trim().is_empty() {
        return Arguments::Valid(JsonMap::new());
    }
    match serde_json::from_str(&text) {
        Ok(value) if depth(&value) > DEEPEST => {
            Arguments::Broken { text, why: format!("the arguments nest over {DEEPEST} levels") }
        }
        Ok(Value::Object(arguments)) => Arguments::Valid(arguments),
        Ok(Value::Null) => Arguments::Valid(JsonMap::new()),
        Ok(_) => Arguments::Broken { text, why: "the arguments are not a JSON object".into() },
        Err(error) => {
            Arguments::Broken { text, why: format!("the arguments are not valid JSON ({error})") }
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
