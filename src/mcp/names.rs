//! The names under which the model knows MCP tools.

use crate::{
    config::{LONGEST_TOOL_NAME, is_tool_name_character, is_valid_tool_name},
    text,
};

const HASH_DIGITS: usize = 8;

/// `mcp_<server>_<tool>` where that is valid and can mean only this tool; otherwise a form of it
/// that ends in a hash. `server` and `servers` are each one's `ns`. It depends on which are configured,
///  never on which are connected.
pub fn wire_name(server: &str, tool: &str, servers: &[impl AsRef<str>]) -> String {
    let plain = format!("mcp_{server}_{tool}");
    let reads_as_another = servers
        .iter()
        .map(AsRef::as_ref)
        .any(|other| other.len() > server.len() && plain.starts_with(&format!("mcp_{other}_")));
    if is_valid_tool_name(&plain) && !reads_as_another {
        return plain;
    }
    let stem: String = plain
        .chars()
        .map(|c| if is_tool_name_character(c) { c } else { '_' })
        .take(LONGEST_TOOL_NAME - HASH_DIGITS - 1)
        .collect();
    format!("{stem}_{}", &text::digest(format!("{server}\0{tool}"))[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_valid_and_distinct() {
        let (long_a, long_b) = ("x".repeat(80) + "a", "x".repeat(80) + "b");
        let tools = [
            ("a", "b.c"),
            ("a", "b/c"),
            ("a", "b_c"),
            ("a_b", "c"),
            ("a", "日本"),
            ("a", &long_a),
            ("a", &long_b),
        ];
        let names: HashSet<String> =
            tools.iter().map(|(server, tool)| wire_name(server, tool, &["a", "a_b"])).collect();
        assert_eq!(names.len(), tools.len());
        assert!(
            names.iter().all(|name| name.len() <= 64
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        );
        assert_eq!(wire_name("a_b", "c", &["a", "a_b"]), "mcp_a_b_c");
    }
}
