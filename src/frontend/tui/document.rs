//! A text of any length that scrolls. Only the part that is on screen is ever laid out.

use std::{collections::HashMap, rc::Rc};

use crossterm::event::KeyCode;

use super::paragraph::{Paragraph, ScreenRow, wrap_all};

const MAX_LAID_OUT_SECTIONS: usize = 200;

/// A part of a document, which is laid out for a width when it comes into view.
pub type Section = Box<dyn Fn(usize) -> Vec<Paragraph>>;

/// A place in a document: a section, and a row within it.
type Place = (usize, usize);

/// The sections of a text, and how far it is scrolled.
pub struct Document {
    sections: Vec<Section>,
    laid_out: HashMap<usize, Rc<[ScreenRow]>>,
    width: usize,
    height: usize,
    top: Place,
}

/// The rows of a document that are on screen.
pub struct DocumentView {
    pub rows: Vec<ScreenRow>,
    /// About how many percent of the document end on screen, unless all of it is there.
    pub percent: Option<usize>,
}

impl Document {
    /// Creates a document that is scrolled to its start.
    pub fn new(sections: Vec<Section>) -> Self {
        Self { sections, laid_out: HashMap::new(), width: 80, height: 1, top: (0, 0) }
    }

    /// Scrolls the document. Returns false if `key` is not one that scrolls.
    pub fn scroll(&mut self, key: KeyCode) -> bool {
        self.top = match key {
            KeyCode::Up => self.before(self.top, 1),
            KeyCode::Down => self.after(self.top, 1),
            KeyCode::PageUp => self.before(self.top, self.height),
            KeyCode::PageDown => self.after(self.top, self.height),
            KeyCode::Home => (0, 0),
            KeyCode::End => self.end(),
            _ => return false,
        };
        true
    }

    /// Returns up to `height` rows from where it is scrolled to.
    pub fn view(&mut self, width: usize, height: usize) -> DocumentView {
        if std::mem::replace(&mut self.width, width) != width
            || self.laid_out.len() > MAX_LAID_OUT_SECTIONS
        {
            self.laid_out.clear();
        }
        self.height = height.max(1);
        let bottom = self.after(self.top, self.height);
        self.top = self.before(bottom, self.height);
        let mut rows = Vec::new();
        for section in self.top.0..self.sections.len().min(bottom.0 + 1) {
            let skipped = if section == self.top.0 { self.top.1 } else { 0 };
            rows.extend(
                self.rows_of(section).iter().skip(skipped).take(self.height - rows.len()).cloned(),
            );
        }
        let within = bottom.1 * 100 / self.rows_of(bottom.0).len().max(1);
        let percent = (bottom.0 * 100 + within) / self.sections.len().max(1);
        let is_whole = bottom == self.end() && self.before(self.top, 1) == self.top;
        DocumentView { rows, percent: (!is_whole).then_some(percent) }
    }

    fn end(&self) -> Place {
        (self.sections.len(), 0)
    }

    fn rows_of(&mut self, section: usize) -> Rc<[ScreenRow]> {
        let (lay_out, width) = (self.sections.get(section), self.width);
        let rows =
            || wrap_all(lay_out.map(|lay_out| lay_out(width)).unwrap_or_default(), width).into();
        self.laid_out.entry(section).or_insert_with(rows).clone()
    }

    fn after(&mut self, (mut section, mut row): Place, count: usize) -> Place {
        row += count;
        while section < self.sections.len() {
            let Some(rest) = row.checked_sub(self.rows_of(section).len()) else {
                return (section, row);
            };
            (section, row) = (section + 1, rest);
        }
        self.end()
    }

    fn before(&mut self, (mut section, mut row): Place, count: usize) -> Place {
        while row < count && section > 0 {
            section -= 1;
            row += self.rows_of(section).len();
        }
        (section, row.saturating_sub(count))
    }
}

/// Splits `text` into parts that are small enough for a section, at the ends of lines where it can.
pub fn parts_of(text: &str) -> Vec<std::ops::Range<usize>> {
    const MAX_BYTES: usize = 8000;
    let mut parts = Vec::new();
    let mut start = 0;
    while text.len() - start > MAX_BYTES {
        let limit = text.floor_char_boundary(start + MAX_BYTES);
        let line_end = text[start..limit].rfind('\n').map(|offset| start + offset);
        parts.push(start..line_end.unwrap_or(limit));
        start = line_end.map_or(limit, |end| end + 1);
    }
    parts.push(start..text.len());
    parts
}
