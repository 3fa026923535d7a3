//! Turns the arguments of `weir mcp add` into a server's config entry.

use std::{
    io::{self, IsTerminal, Read},
    path::Path,
};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    commands::table::AddArgs,
    config,
    engine::Setup,
    error::{Error, Result},
    frontend::tui,
    import::{self, ServerDraft},
    render::turn,
    text,
    yaml::Node,
};

const MAX_SECRET_BYTES: u64 = 64 << 10;

/// Builds the entry for the new server `name`, and reads its secrets. Nothing is saved yet.
///
/// If `may_ask`, the user is prompted for each environment variable that the entry needs and that
/// is not set.
pub fn draft_server(
    name: &str,
    add: &AddArgs,
    setup: &Setup,
    may_ask: bool,
) -> Result<ServerDraft> {
    if !config::is_server_name(name) {
        let problem = "a server's name comes first, and is up to 40 letters, digits, `-` and `_`";
        return Err(Error::usage(problem)
            .hint("Write weir mcp add NAME URL, or weir mcp add NAME -- COMMAND."));
    }
    if setup.config.server(name).is_ok() {
        return Err(Error::usage(format!("there is already a server `{name}`")).hint(format!(
            "`weir mcp remove {name}` removes it, and `weir mcp secret {name} NAME` replaces a secret."
        )));
    }
    let start = setup.workspace.start();
    let mut entry = server_location(name, add, start)?;
    for (section, separators, usage, pairs) in [
        ("env", "=", "--env takes NAME=VALUE", &add.env),
        ("headers", ":=", "--header takes 'NAME: VALUE'", &add.header),
    ] {
        for pair in pairs {
            let (key, value) =
                pair.split_once(|c| separators.contains(c)).ok_or_else(|| Error::usage(usage))?;
            let value = if section == "env" { value } else { value.trim() };
            entry.set(&[section, key.trim()], value.into());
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

    let mut draft = ServerDraft::new(name, &entry, &setup.dirs)?;
    for secret in &add.secret {
        match secret.split_once('=') {
            Some((name, value)) => draft.add_secret(name, value.into()),
            None => draft.add_secret(secret, read_secret(secret, add.secret.len() == 1)?),
        }
    }
    for variable in draft.variables().iter().filter(|name| setup.config.vars.get(name).is_none()) {
        if may_ask {
            draft.add_secret(variable, read_secret(variable, true)?);
        } else if !add.no_test {
            return Err(Error::usage(format!("{name} needs {variable}, which is not set"))
                .hint(format!("Set it, or pass --secret {variable} and its value on stdin.")));
        }
    }
    Ok(draft)
}

/// Returns the part of the entry that says where the server is: a URL, a command, or an entry from
/// the catalog.
fn server_location(name: &str, add: &AddArgs, start: &Path) -> Result<Node> {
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
                    .unwrap_or_else(|| word.clone())
            };
            if args.iter().any(|arg| *arg == ".") {
                let start = start.display();
                let note = format!(
                    "`.` is saved as {start} for every project; write '${{WORKSPACE}}' to mean the current one"
                );
                super::print(io::stderr(), turn::warning(&note));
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

/// Reads a secret from the terminal without showing it. From a pipe it reads the next line, or all
/// of the input if this `is_only_secret`.
pub fn read_secret(name: &str, is_only_secret: bool) -> Result<SecretString> {
    let stdin = io::stdin();
    let mut piped = String::new();
    let secret = match (stdin.is_terminal(), is_only_secret) {
        (true, _) => tui::read_secret(&format!("{} (not shown): ", text::printable_line(name))),
        (false, true) => {
            stdin.take(MAX_SECRET_BYTES + 1).read_to_string(&mut piped).map(|_| Some(piped.into()))
        }
        (false, false) => stdin.read_line(&mut piped).map(|_| Some(piped.into())),
    };
    let secret =
        secret.map_err(|error| Error::failed(format!("cannot read {name}")).because(error))?;
    let secret = secret.ok_or_else(Error::interrupted)?;
    match secret.expose_secret().trim() {
        "" => Err(Error::usage(format!("no value was given for {name}"))),
        long if long.len() as u64 >= MAX_SECRET_BYTES => {
            Err(Error::usage("a secret may be up to 64 KiB"))
        }
        value => Ok(value.into()),
    }
}
