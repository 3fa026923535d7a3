//! Syntax highlighting for code blocks, one line at a time.

use std::sync::LazyLock;

use ratatui::style::Style;
use syntect::{
    easy::ScopeRegionIterator,
    parsing::{ParseState, ScopeStack, SyntaxSet},
};

use super::{
    paragraph::{Piece, piece},
    style,
};

const MAX_LINE_BYTES: usize = 500;

/// The syntax definitions. They are loaded at the first code block, and each language's patterns
/// when they are first needed.
static LANGUAGES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The style for each kind of TextMate scope. The first match is used.
const STYLES: [(&[&str], Style); 7] = [
    (&["comment"], style::FAINT),
    (&["keyword.operator", "meta.interpolation"], style::PLAIN),
    (&["keyword", "storage", "entity.name.tag", "markup.heading", "meta.diff"], style::KEYWORD),
    (&["string", "markup.inserted"], style::GOOD),
    (&["constant", "entity.other.attribute-name", "variable.language"], style::WARN),
    (&["entity", "support", "variable.function"], style::ACCENT),
    (&["markup.deleted"], style::BAD),
];

/// Colours the lines of one block of code, in order.
pub struct Highlighter {
    /// `None` if the language is not known.
    parser: Option<ParseState>,
    scopes: ScopeStack,
}

impl Highlighter {
    /// Starts a code block. `language` is the text after its opening backticks.
    pub fn new(language: &str) -> Self {
        let language = language.split([' ', ',']).next().unwrap_or_default().to_lowercase();
        let name = match &*language {
            "" | "text" | "txt" => None,
            "python3" => Some("py"),
            "jsx" => Some("tsx"),
            "shell" | "console" => Some("sh"),
            "jsonc" | "jsonl" => Some("json"),
            "golang" => Some("go"),
            "csharp" => Some("cs"),
            other => Some(other),
        };
        let syntax = name.and_then(|name| LANGUAGES.find_syntax_by_token(name));
        Self { parser: syntax.map(ParseState::new), scopes: ScopeStack::new() }
    }

    /// Starts on the text of the file whose name ends `title`.
    pub fn for_file(title: &str) -> Self {
        let name = title.rsplit(['/', ' ']).next().unwrap_or_default();
        Self::new(name.rsplit('.').next().unwrap_or_default())
    }

    /// Whether it knows the language.
    pub fn has_colours(&self) -> bool {
        self.parser.is_some()
    }

    /// Returns the next line in coloured pieces.
    pub fn line(&mut self, line: &str) -> Vec<Piece> {
        self.colour(line).unwrap_or_else(|| vec![piece(line, style::PLAIN)])
    }

    fn colour(&mut self, line: &str) -> Option<Vec<Piece>> {
        let parser = self.parser.as_mut().filter(|_| line.len() <= MAX_LINE_BYTES)?;
        let line = format!("{line}\n");
        let changes = parser.parse_line(&line, &LANGUAGES).ok()?;
        let mut pieces = Vec::new();
        for (text, change) in ScopeRegionIterator::new(&changes, &line) {
            self.scopes.apply(change).ok()?;
            pieces.push(piece(text.trim_end_matches('\n'), style_of(&self.scopes)));
        }
        Some(pieces)
    }
}

/// Returns the style of the innermost scope that has one.
fn style_of(scopes: &ScopeStack) -> Style {
    for scope in scopes.as_slice().iter().rev() {
        let name = scope.build_string();
        for (kinds, style) in STYLES {
            if kinds.iter().any(|kind| name.starts_with(kind)) {
                return style;
            }
        }
    }
    style::PLAIN
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_run_across_lines_and_leave_the_text_as_it_is() {
        let mut code = Highlighter::new("rust");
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
            [style(0, "let"), style(0, "日本"), style(1, "*/"), style(1, "42")],
            [style::KEYWORD, style::GOOD, style::FAINT, style::WARN]
        );
    }

    #[test]
    fn a_function_is_coloured_where_it_is_defined_and_called() {
        let pieces = Highlighter::new("py").line("def total(self): return tax(self, f'{price}')");
        let style = |text: &str| pieces.iter().find(|piece| piece.content == text).unwrap().style;
        assert_eq!(
            [style("total"), style("tax"), style("price")],
            [style::ACCENT, style::ACCENT, style::PLAIN]
        );
    }

    #[test]
    fn an_apostrophe_in_a_tsx_element_starts_no_string() {
        let pieces = Highlighter::new("tsx").line("const a = <p>Don't go</p>; return 42;");
        let style =
            |text: &str| pieces.iter().find(|piece| piece.content.contains(text)).unwrap().style;
        assert_eq!(
            [style("go"), style("return"), style("42")],
            [style::PLAIN, style::KEYWORD, style::WARN]
        );
    }

    #[test]
    fn the_usual_names_of_languages_are_known() {
        let names = "rust python3 javascript jsx mjs typescript tsx shell zsh golang csharp kotlin \
                     haskell jsonc jsonl patch toml yaml dockerfile c++";
        let unknown =
            Vec::from_iter(names.split(' ').filter(|name| Highlighter::new(name).parser.is_none()));
        assert_eq!(unknown, [""; 0]);
    }
}
