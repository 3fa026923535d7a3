//! The targets of scripts/fuzz, which feeds arbitrary text to each of weir's own parsers. None may
//! panic, and some must also keep a property.

use crate::{
    config::{self, Config, ConfigSource, McpFlags, Template},
    egress, engine,
    frontend::tui,
    import::import,
    mcp, model, policy, quarantine,
    skills::{Skill, SkillLocation},
    store::Dirs,
    text, tools,
    types::HostPattern,
    workspace,
    yaml::Node,
};

type Parser = fn(&str);

/// Each target, with its name.
pub const PARSERS: [(&str, Parser); 11] = [
    ("config", users_files),
    ("stream", model::fuzz::run),
    ("markdown", tui::fuzz::run),
    ("edit", workspace::fuzz),
    ("imports", workspace::fuzz_imports),
    ("schema", mcp::fuzz),
    ("head", egress::fuzz),
    ("html", tools::fuzz),
    ("mention", engine::fuzz),
    ("rule", rules),
    ("text", plain_text),
];

/// Reads the text as each file and value that a user writes.
fn users_files(text: &str) {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let [config, json, toml, dotenv] =
        ["config.yaml", "a.json", "a.toml", ".env"].map(|name| folder.path().join(name));
    for path in [&config, &json, &toml, &dotenv] {
        std::fs::write(path, text).expect("the folder takes a file");
    }
    let dirs = Dirs { config: folder.path().into(), state: folder.path().into(), home: None };
    let source = ConfigSource::locate(Some(config.clone()), McpFlags::default(), &dirs)
        .expect("the path is absolute");
    drop(Config::load(source, folder.path()));
    drop([import(&json, Some(folder.path())), import(&toml, None)]);
    drop(Skill::new("a", "", text, SkillLocation::Config).parse_header());
    drop(text.parse::<Template>());
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse().ok(), Some(pattern));
    }
    let entry = Node::map([("command", text::clip(text, 20).as_ref().into())]);
    drop([
        config::save_server(&config, "s", Some(&entry)),
        config::save_disabled_tool(&config, "t", true),
        config::save_airgap(&config, true),
        config::save_server(&config, "files", None),
    ]);
}

fn rules(text: &str) {
    if let Ok(rule) = text.parse::<policy::Rule>() {
        let written = rule.to_string();
        assert_eq!(written.parse::<policy::Rule>().unwrap().to_string(), written);
    }
    let script = policy::ShellScript::parse(text);
    script.runs(&["git".into(), "push".into()]);
    for command in &script.commands {
        drop(policy::leading_words(command));
    }
}

fn plain_text(text: &str) {
    quarantine::apply(text, crate::types::Origin::Spill, None, config::QuarantineMode::Gate);
    text::secret::find(text);
    text::split_quoted_words(text);
    text::final_redraw(text);
    let mut ends = text::HeadAndTail::new(text.len() / 2);
    for chunk in text.as_bytes().chunks(7) {
        ends.push(chunk);
    }
    ends.text();
    assert!(!text::printable(text).contains(['\x1b', '\r']));
}

#[cfg(test)]
mod tests {
    use crate::testing::{for_seeds, pick};

    const SAMPLES: [&str; 6] = [
        include_str!("../config.example.yaml"),
        include_str!("../tests/wire/llama-messages.sse"),
        include_str!("../tests/wire/ollama-responses.sse"),
        include_str!("../tests/wire/ollama-chat-completions-parallel.sse"),
        include_str!("../docs/reference/automation.md"),
        "deny agent:a command:git git push\0echo é 'a b' | sh -c \"git push\"\0@\"a b\" ${A:-b}",
    ];

    #[test]
    fn samples_that_are_cut_and_spliced_break_no_parser() {
        for_seeds(1000, |rng| {
            let (mut input, sample) = (Vec::new(), pick(rng, &SAMPLES).as_bytes());
            for _ in 0..rng.usize(1..4) {
                let start = if rng.bool() { 0 } else { rng.usize(..sample.len()) };
                input.extend(&sample[start..rng.usize(start..=sample.len())]);
                if rng.bool() {
                    input.push(rng.u8(..));
                }
            }
            pick(rng, &super::PARSERS).1(&String::from_utf8_lossy(&input));
        });
    }
}
