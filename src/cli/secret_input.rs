//! Reads a secret for `weir mcp add` and `weir mcp secret`.

use std::io::{self, IsTerminal, Read};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    error::{Error, Result},
    frontend::tui,
    text,
};

const MAX_SECRET_BYTES: u64 = 64 << 10;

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
