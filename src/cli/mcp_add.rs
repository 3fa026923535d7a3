//! From the words of `weir mcp add` to a server's entry.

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
    import::{self, Draft},
    text,
    yaml::Node,
};

const LARGEST_SECRET: u64 = 64 << 10;

pub fn draft(name: &str, add: &AddArgs, setup: &Setup, may_ask: bool) -> Result<Draft> {
    if !config::is_server_name(name) {
        let problem = "a server's name comes first, and is up to 40 letters, digits, `-` and `_`";
        return Err(Error::usage(problem)
            .hint("Write weir mcp add NAME URL, or weir mcp add NAME -- COMMAND."));
    }
    if setup.config.server(name).is_ok() {
        return Err(Error::usage(format!("there is already a server `{name}`"))
            .hint(format!("`weir mcp remove {name}` removes it, and `weir mcp secret {name} NAME` replaces a secret.")));
    }
    let start = setup.workspace.start();
    let mut entry = target(name, add, start)?;
    for (section, marks, form, pairs) in [
        ("env", "=", "--env takes NAME=VALUE", &add.env),
        ("headers", ":=", "--header takes 'NAME: VALUE'", &add.header),
    ] {
        for pair in pairs {
            let (key, value) =
                pair.split_once(|c| marks.contains(c)).ok_or_else(|| Error::usage(form))?;
            entry.set(
                &[section, key.trim()],
                if section == "env" { value } else { value.trim() }.into(),
            );
        }
    }
    let cwd = add.cwd.as_ref().map(|cwd| anchored(cwd, start).unwrap_or_else(|| cwd.clone()));
    for (key, value) in [("transport", &add.transport), ("cwd", &cwd), ("risk", &add.risk)] {
        if let Some(value) = value {
            entry.set(&[key], value.as_str().into());
        }
    }
    if !add.tags.is_empty() {
        entry.set(&["tags"], Node::list(&add.tags));
    }

    let mut draft = Draft::new(name, &entry, &setup.dirs)?;
    for secret in &add.secret {
        match secret.split_once('=') {
            Some((name, value)) => draft.give_secret(name, value.into()),
            None => draft.give_secret(secret, read_secret(secret, add.secret.len() == 1)?),
        }
    }
    for variable in draft.variables().iter().filter(|name| setup.config.vars.get(name).is_none()) {
        match may_ask {
            true => draft.give_secret(variable, read_secret(variable, true)?),
            false if add.no_test => {}
            false => {
                return Err(Error::usage(format!("{name} needs {variable}, which is not set"))
                    .hint(format!("Set it, or pass --secret {variable} and its value on stdin.")));
            }
        }
    }
    Ok(draft)
}

fn target(name: &str, add: &AddArgs, start: &Path) -> Result<Node> {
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
            Ok(Draft::entry_for_url(url))
        }
        [word] if let Some(entry) = known(word) => Ok(entry),
        [line] if line.contains(' ') && !start.join(line).exists() => {
            Err(Error::usage("the command is one word with spaces in it")
                .hint("Write it after --, with no quotes round it."))
        }
        [command, ref args @ ..] => {
            let command = anchored(command, start)
                .filter(|_| command.contains('/'))
                .unwrap_or_else(|| command.clone());
            let path = |arg: &&String| {
                anchored(arg, start)
                    .filter(|_| arg.contains(['/', '.']))
                    .unwrap_or_else(|| (*arg).clone())
            };
            if args.iter().any(|arg| *arg == ".") {
                let note = format!(
                    "`.` is kept as {} for every project; '${{WORKSPACE}}' stands for the one that you are in",
                    start.display()
                );
                super::print(io::stderr(), crate::render::turn::warning(&note));
            }
            let args = (!args.is_empty()).then(|| ("args", Node::list(args.iter().map(path))));
            Ok(Node::map([("command", Node::Scalar(command))].into_iter().chain(args)))
        }
    }
}

/// The server will not start where this was typed, so a path that exists from here is written in full.
fn anchored(word: &str, start: &Path) -> Option<String> {
    let path: std::path::PathBuf = start.join(word).components().collect();
    (path.exists() && !word.starts_with('/')).then(|| path.to_string_lossy().replace("${", "$${"))
}

/// From a pipe it is the next line, or if `is_alone`, all that there is.
pub fn read_secret(name: &str, is_alone: bool) -> Result<SecretString> {
    let (stdin, mut piped) = (io::stdin(), String::new());
    let secret = match (stdin.is_terminal(), is_alone) {
        (true, _) => tui::read_secret(&format!("{} (not shown): ", text::printable_line(name))),
        (false, true) => {
            stdin.take(LARGEST_SECRET + 1).read_to_string(&mut piped).map(|_| Some(piped.into()))
        }
        (false, false) => stdin.read_line(&mut piped).map(|_| Some(piped.into())),
    };
    let secret =
        secret.map_err(|error| Error::failed(format!("cannot read {name}")).because(error))?;
    let secret = secret.ok_or_else(Error::interrupted)?;
    match secret.expose_secret().trim() {
        "" => Err(Error::usage(format!("no value was given for {name}"))),
        long if long.len() as u64 >= LARGEST_SECRET => {
            Err(Error::usage("a secret may be up to 64 KiB"))
        }
        value => Ok(value.into()),
    }
}
