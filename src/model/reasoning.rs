//! Finding the readable reasoning in what a provider has sent along with a reply.

use serde_json::Value;

use crate::types::JsonMap;

/// Returns the reasoning in a reply's `opaque` data, whichever protocol wrote it.
pub fn reasoning_in(opaque: &JsonMap) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for value in opaque.values() {
        parts.extend(value.as_str());
        for block in value.as_array().into_iter().flatten() {
            let summaries =
                block["summary"].as_array().into_iter().flatten().map(|part| &part["text"]);
            parts.extend(summaries.chain([&block["thinking"]]).filter_map(Value::as_str));
        }
    }
    parts.dedup();
    parts.join("\n\n")
}
