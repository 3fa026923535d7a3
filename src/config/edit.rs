//! Changing one value of the config file, keeping its comments and layout.

use std::{os::unix::fs::PermissionsExt, path::Path};

use super::{ContractKind, Effort, ModelName};
use crate::{
    error::{Error, Result},
    store,
    types::Tier,
    yaml::{self, Node, tree},
};

/// Writes the example config with every key commented out. It fails if the file exists.
pub fn save_starter(path: &Path) -> Result<()> {
    // The example's first paragraph is about copying it, so that is left out.
    let example =
        include_str!("../../config.example.yaml").lines().skip_while(|line| *line != "#").skip(1);
    let mut starter = String::new();
    for line in example {
        let marker = if line.is_empty() || line.starts_with('#') { "" } else { "# " };
        starter += &format!("{marker}{line}\n");
    }
    match store::create_private(path, starter.as_bytes()) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::usage(format!("{} already exists", path.display()))
            .hint("Edit it, or name another file with --config.")),
        Err(error) => Err(Error::io("write", path, error)),
    }
}

/// Sets `policy.airgap`.
pub fn save_airgap(path: &Path, on: bool) -> Result<()> {
    change(path, |_| (vec!["policy", "airgap"], Some(Node::Scalar(on.to_string()))))
}

/// Sets `model`, and sets or removes `effort`.
pub fn save_model(path: &Path, name: &ModelName, effort: Option<Effort>) -> Result<()> {
    change(path, |_| (vec!["model"], Some(Node::Scalar(name.to_string()))))?;
    change(path, |_| (vec!["effort"], effort.map(|effort| Node::Scalar(effort.to_string()))))
}

/// Switches a plugin on.
pub fn save_plugin(path: &Path, id: &str) -> Result<()> {
    change(path, |_| (vec!["plugins", id], Some("true".into())))
}

/// Adds a server's entry, or with `None` removes it.
pub fn save_server(path: &Path, server: &str, entry: Option<&Node>) -> Result<()> {
    change(path, |_| (vec!["mcp", "servers", server], entry.cloned()))
}

/// Sets `search` to `server`, with the further keys in `rest`.
pub fn save_search(path: &Path, server: &str, rest: &Node) -> Result<()> {
    let server = ("server".to_owned(), Node::from(server));
    let entry = Node::map([server].into_iter().chain(rest.entries().iter().cloned()));
    change(path, |_| (vec!["search"], Some(entry)))
}

/// Removes each of `search`, `knowledge` and `tools.overrides` that names `server`. The config
/// would not load with one of them and without the server.
pub fn remove_contracts_of(path: &Path, server: &str) -> Result<()> {
    let overrides = ContractKind::ALL.map(|kind| vec!["tools", "overrides", kind.name]);
    for keys in [vec!["search"], vec!["knowledge"]].into_iter().chain(overrides) {
        change(path, |tree| {
            let names_another = |entry: &&Node| entry.get(&["server"]) != Some(&server.into());
            let kept = tree.get(&keys).filter(names_another).cloned();
            (keys, kept)
        })?;
    }
    Ok(())
}

/// Sets one value of a server. `keys` is its path inside the server's entry.
pub fn save_server_value(path: &Path, server: &str, keys: &[&str], value: Node) -> Result<()> {
    change(path, |_| ([&["mcp", "servers", server], keys].concat(), Some(value)))
}

/// Adds a variable at the end of the `.env`, where it overrides earlier lines, and makes the file
/// private.
pub fn save_variable(dotenv: &Path, name: &str, value: &str) -> Result<()> {
    if value.contains(|c: char| c.is_control() || c == '\'') {
        let problem = format!("the value of {name} cannot contain a line break or a single quote");
        return Err(Error::usage(problem));
    }
    let before = store::read_text(dotenv)?.unwrap_or_default();
    let is_replaced = |line: &&str| line.starts_with(&format!("{name}='")) && line.ends_with('\'');
    let others: String =
        before.lines().filter(|line| !is_replaced(line)).flat_map(|line| [line, "\n"]).collect();
    let write = || {
        store::append_private(dotenv)?.set_permissions(PermissionsExt::from_mode(0o600))?;
        store::replace(dotenv, format!("{others}{name}='{value}'\n").as_bytes())
    };
    write().map_err(|error| Error::io("write", dotenv, error))
}

/// Sets a server's `enabled`.
pub fn save_enabled(path: &Path, server: &str, on: bool) -> Result<()> {
    save_server_value(path, server, &["enabled"], Node::Scalar(on.to_string()))
}

/// Adds a tool to `tools.disabled`, or removes it from there.
pub fn save_disabled_tool(path: &Path, tool: &str, is_disabled: bool) -> Result<()> {
    let keys = vec!["tools", "disabled"];
    let tool = Node::from(tool);
    change(path, |tree| {
        let before = tree.get(&keys);
        let mut listed = before.map(Node::items).unwrap_or_default().to_vec();
        if listed.contains(&tool) == is_disabled {
            return (keys, before.cloned());
        }
        listed.retain(|other| *other != tool);
        if is_disabled {
            listed.push(tool);
        }
        (keys, Some(Node::List(listed)))
    })
}

/// Declares one tool's tier, or with `None` leaves the tool to the server's other patterns.
pub fn save_risk(path: &Path, server: &str, tool: &str, tier: Option<Tier>) -> Result<()> {
    let risk = ["mcp", "servers", server, "risk"];
    let tier = tier.map(|tier| Node::Scalar(tier.to_string()));
    change(path, |tree| match (tree.get(&risk), tier) {
        (Some(Node::Scalar(_)), tier) if tool == "*" => (risk.into(), tier),
        (Some(for_all @ Node::Scalar(_)), Some(tier)) => {
            (risk.into(), Some(Node::Map(vec![("*".into(), for_all.clone()), (tool.into(), tier)])))
        }
        (_, tier) => ([&risk[..], &[tool]].concat(), tier),
    })
}

/// Changes one value in the file. Given the file's content, `plan` returns the path of keys and the
/// new value, or `None` to remove the last key.
fn change<'a>(path: &Path, plan: impl FnOnce(&Node) -> (Vec<&'a str>, Option<Node>)) -> Result<()> {
    let saved = store::read_text(path)?.unwrap_or_default();
    let text = saved.replace("\r\n", "\n");
    let old =
        tree::parse(&text).map_err(|error| Error::usage(path.to_string_lossy()).because(error))?;
    let (keys, value) = plan(&old);
    if old.get(&keys) == value.as_ref() {
        return Ok(());
    }
    let edited = yaml::with_value(&text, &keys, value.as_ref()).ok_or_else(|| {
        let (key, file) = (keys.join("."), path.display());
        Error::failed(format!("cannot change {key} in {file} without touching the rest"))
            .hint("Nothing was saved. Edit the file by hand.")
    })?;
    let edited = if saved.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
    let failed = |error| Error::io("write", path, error);
    if let Some(folder) = path.parent() {
        store::create_private_dir(folder).map_err(failed)?;
    }
    store::replace(path, edited.as_bytes()).map_err(failed)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn saved(before: &str, save: impl FnOnce(&Path) -> Result<()>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        fs::write(&path, before).unwrap();
        save(&path).unwrap();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn comments_and_line_endings_survive() {
        let airgap = |before| saved(before, |path| save_airgap(path, true));
        assert_eq!(
            airgap("# mine\r\npolicy:\r\n  airgap: false # off\r\n"),
            "# mine\r\npolicy:\r\n  airgap: true # off\r\n"
        );
        assert_eq!(airgap("# mine"), "# mine\npolicy:\n  airgap: true\n");
        assert_eq!(
            airgap("policy:\n  quarantine: warn\nmodel: a/b\n"),
            "policy:\n  quarantine: warn\n  airgap: true\nmodel: a/b\n"
        );
        assert!(airgap(r#"{"model": "a/b"}"#).contains("airgap: true"));
        assert!(airgap("policy:\nmodel: a/b\n").contains("airgap: true"));
    }

    #[test]
    fn a_tier_for_one_tool_keeps_the_tier_of_the_others() {
        let before =
            "mcp:\n  servers:\n    docs:\n      command: x\n      risk: side_effecting # most\n";
        let after = saved(before, |path| save_risk(path, "docs", "find", Some(Tier::ReadOnly)));
        assert_eq!(
            after,
            before.replace("side_effecting", r#"{"*": side_effecting, find: read_only}"#)
        );
        let reset = saved(&after, |path| save_risk(path, "docs", "find", None));
        assert_eq!(reset, before.replace("side_effecting", r#"{"*": side_effecting}"#));
    }

    #[test]
    fn adding_and_removing_a_server_changes_no_other_line() {
        let entry = Node::map([("command", "x".into()), ("env", Node::map([("A", "1".into())]))]);
        let add = |before| saved(before, |path| save_server(path, "new", Some(&entry)));
        let before = "mcp:  # mine\n    servers:\n        # first\n        old:\n            args:\n            - a\n\n# next\nmodel: a/b\n";
        let added = "        new:\n          command: x\n          env:\n            A: \"1\"\n";
        let after = add(before);
        assert_eq!(after, before.replace("- a\n", &format!("- a\n{added}")));
        assert_eq!(saved(&after, |path| save_server(path, "new", None)), before);
        assert!(
            add("mcp:\n  servers: {} # none\n").starts_with("mcp:\n  servers: # none\n    new:\n")
        );
        assert!(add(r#"{"mcp": {"servers": {"old": {"command": "y"}}}}"#).contains("command: x"));
    }

    #[test]
    fn a_tool_can_be_added_to_a_flow_or_block_list() {
        for list in ["[a]", "\n    - a", "\n  - a"] {
            let before = format!("# mine\ntools:\n  disabled: {list}\nmodel: a/b\n");
            let after = saved(&before, |path| save_disabled_tool(path, "b", true));
            let listed = tree::parse(&after).unwrap().get(&["tools", "disabled"]).cloned();
            assert_eq!((listed, &after[..7]), (Some(Node::list(["a", "b"])), "# mine\n"));
        }
    }

    #[test]
    fn comments_stay_with_what_they_are_about() {
        let before = "tools:\n  disabled:\n    # why\n    - a # so\nmcp:\n  servers:\n    old:\n      command: x\n      # risk: read_only\n";
        let disabled = saved(before, |path| save_disabled_tool(path, "b", true));
        assert_eq!(disabled, before.replace("# so\n", "# so\n    - b\n"));
        assert_eq!(saved(&disabled, |path| save_disabled_tool(path, "b", false)), before);
        let entry = Node::map([("command", "y".into())]);
        assert!(saved(before, |path| save_server(path, "new", Some(&entry))).starts_with(before));
    }

    #[test]
    fn removing_a_server_removes_its_trailing_comments() {
        let first = "mcp:\n  servers:\n    one:\n      command: x\n";
        let before =
            format!("{first}    two:\n      command: y\n      # risk: read_only\n# next\n");
        assert_eq!(
            saved(&before, |path| save_server(path, "two", None)),
            format!("{first}# next\n")
        );
    }

    #[test]
    fn the_last_entry_and_the_last_item_can_be_removed() {
        let before = "mcp:\n  servers:\n    one:\n      command: x\ntools:\n  disabled:\n    - a\nmodel: a/b\n";
        assert!(!saved(before, |path| save_server(path, "one", None)).contains("one"));
        assert!(
            saved(before, |path| save_disabled_tool(path, "a", false))
                .ends_with("  disabled:\nmodel: a/b\n")
        );
    }

    #[test]
    fn a_value_can_be_saved_to_the_starter_file() {
        let after = saved("", |path| {
            fs::remove_file(path).unwrap();
            save_starter(path)?;
            save_airgap(path, true)
        });
        assert!(
            after.starts_with('#') && after.ends_with("\npolicy:\n  airgap: true\n"),
            "{after}"
        );
    }

    #[test]
    fn a_tool_name_cannot_inject_yaml() {
        let tool = "x: y, z}\npolicy: {airgap: false} #";
        for before in [
            "mcp: {servers: {docs: {command: x}}}\n",
            "mcp:\n  servers:\n    docs:\n      risk:\n        a: read_only\n",
        ] {
            let after = tree::parse(&saved(before, |path| {
                save_risk(path, "docs", tool, Some(Tier::ReadOnly))
            }))
            .unwrap();
            assert_eq!(
                after.get(&["mcp", "servers", "docs", "risk", tool]),
                Some(&Node::Scalar("read_only".into()))
            );
            assert_eq!(after.get(&["policy"]), None);
        }
    }
}
