//! How a request for a reply differs on Google's Vertex AI. The reply is streamed as usual.

use bytes::Bytes;
use serde_json::Value;

use crate::{
    error::{Error, Result},
    types::JsonMap,
};

/// Vertex's name for version 2023-06-01 of the API, which is the one that weir speaks.
const ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

/// Converts the body of a request to Anthropic's API, and returns it after the last segment of its
/// path. Vertex takes the model in the path, and the API's version in the body.
pub fn adapt_request(body: &[u8]) -> Result<(String, Bytes)> {
    let mut fields: JsonMap = serde_json::from_slice(body).map_err(Error::wrap)?;
    let Some(Value::String(model)) = fields.shift_remove("model") else {
        return Err(Error::failed("a request to Vertex AI has to name a model"));
    };
    fields.shift_insert(0, "anthropic_version".into(), ANTHROPIC_VERSION.into());
    Ok((format!("{model}:streamRawPredict"), Value::Object(fields).to_string().into()))
}
