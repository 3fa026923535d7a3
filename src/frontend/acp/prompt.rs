//! Turns the blocks of the editor's prompt into the line that a user would type in the REPL.

use agent_client_protocol_schema::v1::ContentBlock;
use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    text,
    types::Image,
};

/// Joins the blocks. A file becomes an `@` mention, so that it is read through the gate.
pub fn to_line(conversation: &Conversation, blocks: Vec<ContentBlock>) -> Result<String> {
    let mut line = String::new();
    for block in blocks {
        let piece = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => mention(conversation, &link.uri)?,
            ContentBlock::Image(image) => conversation.keep_pasted_image(decode(&image.data)?),
            _ => {
                let problem = "weir takes text, images and links, but no audio or embedded content";
                return Err(Error::usage(problem).hint("Save it in a file, and mention that."));
            }
        };
        if line.ends_with(|c: char| !c.is_whitespace()) && !piece.starts_with(char::is_whitespace) {
            line.push(' ');
        }
        line += &piece;
    }
    if line.trim().is_empty() {
        return Err(Error::usage("the prompt is empty"));
    }
    Ok(line)
}

fn mention(conversation: &Conversation, uri: &str) -> Result<String> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let Some((path, url)) = url.and_then(|url| Some((url.to_file_path().ok()?, url))) else {
        return Ok(uri.into());
    };
    let path = conversation.project.workspace.show(&path);
    let Some(quote) = ['"', '\'', '`'].into_iter().find(|&quote| !path.contains(quote)) else {
        return Err(Error::usage(format!(
            "{path} cannot be attached, since it has every kind of quote"
        )));
    };
    // An editor puts the selected lines in the fragment.
    let selection = url.fragment().map(|lines| format!(" ({lines})")).unwrap_or_default();
    Ok(format!("@{quote}{path}{quote}{selection}"))
}

fn decode(base64: &str) -> Result<Image> {
    let image = BASE64_STANDARD.decode(base64).ok().and_then(|bytes| Image::new(&bytes));
    image.ok_or_else(|| {
        let limit = text::size(Image::MAX_BYTES as u64);
        Error::usage(format!("an image must be a PNG, JPEG, GIF or WebP of up to {limit}"))
    })
}
