//! Colours for a block of code, a line at a time.

use ratatui::style::Style;
use synoptic::{Highlighter, TokOpt};

use super::{
    para::{Piece, piece},
    style,
};

const LONGEST_LINE: usize = 500;

pub struct Code {
    highlighter: Option<Highlighter>,
    lines: usize,
}

impl Code {
    /// `language` is the word after a fence.
    pub fn new(language: &str) -> Self {
        let language = language.split([' ', ',']).next().unwrap_or_default().to_lowercase();
        let ending = match &*language {
            "rust" => "rs",
            "python" | "python3" => "py",
            "javascript" | "jsx" | "mjs" => "js",
            "typescript" => "ts",
            "shell" | "zsh" | "console" => "sh",
            "golang" => "go",
            "csharp" => "cs",
            "kotlin" => "kt",
            "haskell" => "hs",
            "jsonc" | "jsonl" => "json",
            "patch" => "diff",
            other => other,
        };
        Self { highlighter: synoptic::from_extension(ending, 1), lines: 0 }
    }

    /// The highlighter gets a stand-in of the same length in ASCII, and only says where the colours go.
    pub fn line(&mut self, line: &str) -> Vec<Piece> {
        let Some(highlighter) = self.highlighter.as_mut().filter(|_| line.len() <= LONGEST_LINE)
        else {
            return vec![piece(line, style::PLAIN)];
        };
        let stand_in: String = line
            .chars()
            .map(|c| {
                if c.is_ascii_graphic() {
                    c
                } else if c.is_ascii() {
                    ' '
                } else {
                    'x'
                }
            })
            .collect();
        highlighter.append(&stand_in);
        let (mut rest, mut pieces) = (line.chars(), Vec::new());
        for token in highlighter.line(self.lines, &stand_in) {
            let style =
                if let TokOpt::Some(_, kind) = &token { style_of(kind) } else { style::PLAIN };
            pieces.push(piece(rest.by_ref().take(token.text().len()).collect::<String>(), style));
        }
        self.lines += 1;
        pieces.push(piece(rest.as_str(), style::PLAIN));
        pieces
    }
}

fn style_of(kind: &str) -> Style {
    match kind {
        "comment" => style::FAINT,
        "string" | "character" | "insertion" => style::GOOD,
        "keyword" | "tag" | "heading" | "header" => style::KEYWORD,
        "digit" | "boolean" | "attribute" => style::WARN,
        "function" | "macro" | "struct" | "type" | "key" | "table" => style::ACCENT,
        "deletion" => style::BAD,
        _ => style::PLAIN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_run_across_lines_and_leave_the_text_as_it_is() {
        let mut code = Code::new("rust");
        let lines = ["\tlet é = \"日本\"; /* a", "b */ 42"];
        let pieces = lines.map(|line| code.line(line));
        assert_eq!(
            pieces
                .each_ref()
                .map(|pieces| pieces.iter().map(|piece| &*piece.content).collect::<String>()),
            lines
        );
        let style = |line: usize, text: &str| {
            pieces[line].iter().find(|piece| piece.content.contains(text)).unwrap().style
        };
        assert_eq!(
            [style(0, "let"), style(0, "日本"), style(1, "b */"), style(1, "42")],
            [style::KEYWORD, style::GOOD, style::FAINT, style::WARN]
        );
    }
}
