//! Any text as each file and value that a user writes.

use std::fs;

use super::*;

pub fn run(text: &str) {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let [config, json, toml, dotenv] =
        ["config.yaml", "a.json", "a.toml", ".env"].map(|name| folder.path().join(name));
    for path in [&config, &json, &toml, &dotenv] {
        fs::write(path, text).expect("the folder takes a file");
    }
    let source = Source { path: config.clone(), named: true, flags: McpFlags::default() };
    drop(Config::load(source, folder.path()));
    drop([import(&json, folder.path()), import(&toml, folder.path())]);
    drop(Skill::new("a", "", text, Home::Config).with_header());
    drop(text.parse::<Template>());
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }
    let entry = Node::map([("command", text::clip(text, 20).as_ref().into())]);
    drop([
        save_server(&config, "s", Some(&entry)),
        save_disabled_tool(&config, "t", true),
        save_airgap(&config, true),
        save_server(&config, "files", None),
    ]);
}
