//! AWS keys from a profile's `credential_process`.

use std::path::Path;

use aws_credential_types::Credentials;
use jiff::Timestamp;
use serde_json::Value;

use super::keys::masked_keys;
use crate::{
    auth::CredentialCommand,
    config::AwsCredentialProcess,
    egress::Egress,
    error::{Error, Result},
    sandbox,
};

/// Runs the command, and returns the keys that it prints.
pub async fn fetch_keys(egress: &Egress, process: &AwsCredentialProcess) -> Result<Credentials> {
    let AwsCredentialProcess { command, file } = process;
    // The command runs outside the sandbox without a question, so the model must not choose it.
    if !sandbox::is_trusted(file) {
        return Err(Error::failed(format!(
            "{} has a `credential_process`, and is in a folder that weir can change; move it out \
             of the workspace",
            file.display()
        )));
    }
    let folder = file.parent().unwrap_or(Path::new("/"));
    let command = CredentialCommand { command, folder, egress };
    let printed = command.run("credential_process", |printed| drop(read_keys(printed))).await;
    let keys = printed.and_then(|printed| read_keys(&printed));
    keys.map_err(|problem| command.missing_error("AWS keys", problem))
}

/// Reads and masks the keys in a command's output. No error quotes the output.
fn read_keys(printed: &str) -> Result<Credentials> {
    let json: Value = serde_json::from_str(printed)
        .map_err(|error| Error::failed("what it printed is not JSON").because(error))?;
    let field = |name: &str| json[name].as_str().filter(|value| !value.is_empty());
    let (Some(id), Some(secret)) = (field("AccessKeyId"), field("SecretAccessKey")) else {
        return Err(Error::failed("it must print `AccessKeyId` and `SecretAccessKey`"));
    };
    let expiry = field("Expiration").and_then(|time| time.parse::<Timestamp>().ok());
    let keys = masked_keys(id, secret, field("SessionToken"), expiry);
    if json["Version"] != 1 {
        return Err(Error::failed("it must print `\"Version\": 1`"));
    }
    match expiry {
        None if !json["Expiration"].is_null() => {
            Err(Error::failed("its `Expiration` must be a time such as 2030-01-31T12:00:00Z"))
        }
        Some(time) if time <= Timestamp::now() => {
            Err(Error::failed(format!("the keys that it printed expired at {time}")))
        }
        _ => Ok(keys),
    }
}
