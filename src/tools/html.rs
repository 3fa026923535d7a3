//! Converts a web page to Markdown.

use std::{io, sync::LazyLock, thread};

use encoding_rs::Encoding;
use htmd::{
    HtmlToMarkdown,
    options::{NestingDepthLimit, Options},
};
use regex::bytes::Regex;

use crate::error::{Error, Result};

/// The deepest nesting that is converted. The converter recurses once for each level, and the
/// parser takes time that is quadratic in the depth.
const MAX_NESTING: usize = 2000;
const STACK_BYTES: usize = 256 << 20;
/// How far into a page its encoding is looked for. Many pages name it later than the standard allows.
const DECLARATION_BYTES: usize = 64 << 10;

/// Elements that authors leave open, and that a sibling closes.
const SELF_CLOSING: [&str; 19] = [
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "option", "p",
    "param", "source", "td", "th", "tr", "track", "wbr",
];
/// List items, each with a family number. An item closes the previous one of the same family.
const LIST_ITEMS: [(&str, u8); 3] = [("li", 0), ("dd", 1), ("dt", 1)];

/// Returns the encoding that a page names in a `meta` element or its XML declaration.
pub fn declared_encoding(page: &[u8]) -> Option<&'static Encoding> {
    // Comments and scripts are matched so that what is in them is passed over.
    const PATTERN: &str = r#"(?isx-u) <!--.*?--> | <script\b.*?</script
        | (?: <meta\b[^>]*?[\s;"'/]charset | <\?xml\b[^>]*?\sencoding ) \s*=\s*["']?\s* ([\w:.-]+)"#;
    static DECLARATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(PATTERN).expect("the pattern is valid"));
    let head = &page[..page.len().min(DECLARATION_BYTES)];
    let mut labels = DECLARATION.captures_iter(head).filter_map(|found| found.get(1));
    // A page whose declaration reads as ASCII is not UTF-16, whatever it says.
    labels.find_map(|label| Encoding::for_label(label.as_bytes())).map(Encoding::output_encoding)
}

/// Converts `html` on a thread with a large stack. Fails if the page is nested too deeply.
pub async fn to_markdown(html: String) -> Result<String> {
    if estimate_nesting(&html) > MAX_NESTING {
        return Err(Error::failed(format!("the page nests more than {MAX_NESTING} elements")));
    }
    let (sender, converted) = tokio::sync::oneshot::channel();
    let convert = move || {
        let options = Options {
            nesting_depth_limit: NestingDepthLimit::Error(MAX_NESTING),
            ..Options::default()
        };
        let converter = HtmlToMarkdown::builder()
            .options(options)
            .skip_tags(vec!["script", "style", "svg", "noscript", "template"])
            .build();
        drop(sender.send(converter.convert(&html)));
    };
    let unreadable = |error: io::Error| Error::failed("the page cannot be read").because(error);
    thread::Builder::new().stack_size(STACK_BYTES).spawn(convert).map_err(unreadable)?;
    converted.await.map_err(io::Error::other).flatten().map_err(unreadable)
}

/// Estimates how deeply the page's elements nest, so that the worst pages never reach the parser.
/// An end tag counts only if its element is open.
fn estimate_nesting(html: &str) -> usize {
    let mut open: Vec<&str> = Vec::new();
    let mut deepest = 0;
    for tag in html.split('<').skip(1) {
        let (is_end, tag) = tag.strip_prefix('/').map_or((false, tag), |rest| (true, rest));
        let ends_name = |c: char| c.is_ascii_whitespace() || c == '>' || c == '/';
        let name = tag.split(ends_name).next().unwrap_or_default();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || SELF_CLOSING.iter().any(|known| known.eq_ignore_ascii_case(name))
        {
            continue;
        }
        let family = |name: &str| {
            let item = LIST_ITEMS.iter().find(|(item, _)| item.eq_ignore_ascii_case(name));
            item.map(|(_, family)| family)
        };
        if family(name).is_some() && !is_end {
            open.pop_if(|last| family(last) == family(name));
        }
        let is_empty_shape = tag.split('>').next().is_some_and(|inside| inside.ends_with('/'))
            && open.contains(&"svg");
        match open.iter().rposition(|open| is_end && open.eq_ignore_ascii_case(name)) {
            // Scripts and drawings are full of what only looks like an open element.
            Some(index) if matches!(name, "script" | "style" | "svg") => open.truncate(index),
            // The end of a list closes its last item.
            Some(index) => {
                open.pop_if(|last| family(name).is_none() && family(last).is_some());
                open.remove(index);
            }
            None if is_end || is_empty_shape => {}
            None => open.push(name),
        }
        deepest = deepest.max(open.len());
        if deepest > MAX_NESTING {
            break;
        }
    }
    deepest
}

/// Runs the nesting estimate on a fuzzer's input.
#[cfg(any(test, fuzzing))]
pub fn fuzz(html: &str) {
    estimate_nesting(html);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_and_drawings_are_not_deep() {
        let page = "<ul><li>a<li>b</ul><dl><dt>a<dd>b</dl>".repeat(3000)
            + "<svg>"
            + &"<path d='x'/>".repeat(3000);
        assert_eq!(estimate_nesting(&page), 2);
    }
}
