//! Turns the arguments of `mcp add` into a server's config entry.

use std::path::Path;

use secrecy::SecretString;

use crate::{
    commands::table::{AddArgs, GivenIn},
    config::{self, Config, Template},
    error::{Error, Result},
    import::{self, ServerDraft},
    store::Dirs,
    text,
    yaml::Node,
};

/// Reads the secret with this name. The flag says whether it is the only one to be read.
pub type ReadSecret = fn(&str, bool) -> Result<SecretString>;

/// Where `mcp add` was typed.
pub struct AddContext<'a> {
    pub given_in: GivenIn,
    pub config: &'a Config,
    pub dirs: &'a Dirs,
    /// The folder that relative paths start in.
    pub start: &'a Path,
    pub read_secret: ReadSecret,
    /// Whether to read a secret for each variable that the entry needs and that is not set.
    pub may_ask: bool,
    pub warn: &'a dyn Fn(&str),
}

/// Builds the entry for the new server `name`, and reads its secrets. Nothing is saved yet.
pub fn draft_server(name: &str, add: &AddArgs, context: &AddContext<'_>) -> Result<ServerDraft> {
    let AddContext { config, dirs, start, read_secret, may_ask, .. } = *context;
    let mcp = context.given_in.mcp_command();
    if !config::is_server_name(name) {
        let problem = "a server's name comes first, and is up to 40 letters, digits, `-` and `_`";
        return Err(Error::usage(problem)
            .hint(format!("Write {mcp} add NAME URL, or {mcp} add NAME -- COMMAND.")));
    }
    if config.server(name).is_ok() {
        return Err(Error::usage(format!("there is already a server `{name}`")).hint(format!(
            "`{mcp} remove {name}` removes it, and `weir mcp secret {name} NAME` replaces a secret."
        )));
    }
    let mut entry = server_location(name, add, context)?;
    for (section, separators, usage, pairs) in [
        ("env", "=", "--env takes NAME=VALUE", &add.env),
        ("headers", ":=", "--header takes 'NAME: VALUE'", &add.header),
    ] {
        for pair in pairs {
            let (key, value) =
                pair.split_once(|c| separators.contains(c)).ok_or_else(|| Error::usage(usage))?;
            let value = if section == "env" { value } else { value.trim() };
            entry.set(&[section, key.trim()], escape_other_syntax(value, false).into());
        }
    }
    let cwd =
        add.cwd.as_ref().map(|cwd| absolute_if_exists(cwd, start).unwrap_or_else(|| cwd.clone()));
    for (key, value) in [("transport", &add.transport), ("cwd", &cwd), ("risk", &add.risk)] {
        if let Some(value) = value {
            entry.set(&[key], value.as_str().into());
        }
    }
    if !add.tags.is_empty() {
        entry.set(&["tags"], Node::list(&add.tags));
    }

    let mut draft = ServerDraft::new(name, &entry, dirs)?;
    for secret in &add.secret {
        match secret.split_once('=') {
            Some((name, value)) => draft.add_secret(name, value.into()),
            None => draft.add_secret(secret, read_secret(secret, add.secret.len() == 1)?),
        }
    }
    for variable in draft.variables().iter().filter(|name| config.vars.get(name).is_none()) {
        if may_ask {
            draft.add_secret(variable, read_secret(variable, true)?);
        } else if !add.no_test {
            let hint = match context.given_in {
                GivenIn::Repl => {
                    "Run `weir mcp add` in a shell, which asks for it without showing it.".into()
                }
                GivenIn::CommandLine => {
                    format!("Set it, or pass --secret {variable} and its value on stdin.")
                }
            };
            return Err(
                Error::usage(format!("{name} needs {variable}, which is not set")).hint(hint)
            );
        }
    }
    Ok(draft)
}

/// Returns the part of the entry that says where the server is: a URL, a command, or an entry from
/// the catalog.
fn server_location(name: &str, add: &AddArgs, context: &AddContext<'_>) -> Result<Node> {
    let start = context.start;
    let catalog = import::catalog();
    let known = |name: &str| {
        catalog.iter().find(|known| known.name == name).map(|known| known.entry.clone())
    };
    let words: Vec<&String> = add.url.iter().chain(&add.target).collect();
    match words[..] {
        [] => known(name).ok_or_else(|| {
            let names: Vec<&str> = catalog.iter().map(|known| known.name.as_str()).collect();
            let problem =
                format!("the catalog has no `{name}`; {}", text::did_you_mean(name, &names));
            Error::usage(problem).hint("For another server, give its URL, or its command after --.")
        }),
        [url] if url.contains("://") && !url.contains(' ') || add.url.is_some() => {
            Ok(ServerDraft::entry_for_url(url))
        }
        [word] if let Some(entry) = known(word) => Ok(entry),
        [line] if line.contains(' ') && !start.join(line).exists() => {
            Err(Error::usage("the command is one word with spaces in it")
                .hint("Write it after --, without quotes around it."))
        }
        [command, ref args @ ..] => {
            let resolve = |word: &String, path_marks: &[char]| {
                absolute_if_exists(word, start)
                    .filter(|_| word.contains(path_marks))
                    .unwrap_or_else(|| escape_other_syntax(word, true))
            };
            if args.iter().any(|arg| *arg == ".") {
                let start = start.display();
                let note = format!(
                    "`.` is saved as {start} for every project; write '${{WORKSPACE}}' to mean the current one"
                );
                (context.warn)(&note);
            }
            let mut entry = Node::map([("command", Node::Scalar(resolve(command, &['/'])))]);
            if !args.is_empty() {
                entry.set(&["args"], Node::list(args.iter().map(|arg| resolve(arg, &['/', '.']))));
            }
            Ok(entry)
        }
    }
}

/// Returns `word` as an absolute path, if it is a relative path that exists in `start`. The server
/// will not start in the folder where the command was typed.
fn absolute_if_exists(word: &str, start: &Path) -> Option<String> {
    let path: std::path::PathBuf = start.join(word).components().collect();
    (path.exists() && !word.starts_with('/')).then(|| path.to_string_lossy().replace("${", "$${"))
}

/// Escapes each `${` in `text` that starts none of weir's references, such as a shell's `${1:-x}`.
///
/// A command may be a script with any of a shell's forms. Elsewhere, a `${` before a letter is
/// meant as a variable, so a mistake in it is left for the config to refuse.
fn escape_other_syntax(text: &str, is_command: bool) -> String {
    let mut escaped = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let starts_a_name = after.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let is_valid = after
            .split_once('}')
            .is_some_and(|(inside, _)| format!("${{{inside}}}").parse::<Template>().is_ok());
        let stays = before.ends_with('$') || starts_a_name && (is_valid || !is_command);
        escaped.extend([before, if stays { "${" } else { "$${" }]);
        rest = after;
    }
    escaped + rest
}
