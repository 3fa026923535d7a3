//! A web page as Markdown.

use std::thread;

use htmd::HtmlToMarkdown;

/// The converter recurses once for each level, and the parser takes quadratic time over them.
const DEEPEST_NESTING: usize = 2000;
const STACK_BYTES: usize = 256 << 20;

/// Elements that authors leave open, and that a sibling closes.
const SELF_CLOSING: [&str; 23] = [
    "area", "base", "br", "col", "dd", "dt", "embed", "hr", "img", "input", "li", "link", "meta",
    "option", "p", "param", "path", "source", "td", "th", "tr", "track", "wbr",
];

pub async fn to_markdown(html: String) -> Result<String, String> {
    if nesting(&html) > DEEPEST_NESTING {
        return Err(format!("the page nests more than {DEEPEST_NESTING} elements"));
    }
    let (sender, converted) = tokio::sync::oneshot::channel();
    let convert = move || {
        let converter = HtmlToMarkdown::builder()
            .skip_tags(vec!["script", "style", "svg", "noscript", "template"])
            .build();
        drop(sender.send(converter.convert(&html)));
    };
    let unreadable = |error: &dyn std::fmt::Display| format!("the page cannot be read: {error}");
    thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(convert)
        .map_err(|error| unreadable(&error))?;
    converted.await.map_err(|error| unreadable(&error))?.map_err(|error| unreadable(&error))
}

/// An upper bound on how deep the page's elements nest: an end tag counts only if its element is open.
fn nesting(html: &str) -> usize {
    let mut open: Vec<&str> = Vec::new();
    let mut deepest = 0;
    for tag in html.split('<').skip(1) {
        let (is_end, tag) = tag.strip_prefix('/').map_or((false, tag), |rest| (true, rest));
        let name = tag
            .split(|c: char| c.is_ascii_whitespace() || c == '>' || c == '/')
            .next()
            .unwrap_or_default();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || SELF_CLOSING.iter().any(|known| known.eq_ignore_ascii_case(name))
        {
            continue;
        }
        match open.iter().rposition(|open| is_end && open.eq_ignore_ascii_case(name)) {
            // Scripts and drawings are full of what only looks like an open element.
            Some(index) if matches!(name, "script" | "style" | "svg") => open.truncate(index),
            Some(index) => drop(open.remove(index)),
            None if is_end => {}
            None => open.push(name),
        }
        deepest = deepest.max(open.len());
        if deepest > DEEPEST_NESTING {
            break;
        }
    }
    deepest
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(html: &str) {
    nesting(html);
}
