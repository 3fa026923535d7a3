//! Turns what a PDF's page draws into lines of text.
//!
//! A PDF has no spaces or line breaks of its own, only strings at positions. The parser's own
//! extraction ignores the positions, and so runs words and lines together.

use std::{collections::HashMap, ptr, rc::Rc};

use lopdf::{Dictionary, Document, Object, ObjectId, Result, content::Content};

use super::font::{Font, array};

/// The distances, as fractions of the font's size, from which a string starts a new word or line.
const WORD_GAP: f32 = 0.15;
const LINE_GAP: f32 = 0.6;
/// How deeply forms, which are pages within a page, may nest.
const MAX_FORM_DEPTH: usize = 16;

/// A transformation of the plane, in the order in which a PDF writes its six numbers.
type Matrix = [f32; 6];
const IDENTITY: Matrix = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0];

/// Reads the pages of one document, which share their fonts.
pub struct PageReader<'a> {
    document: &'a Document,
    fonts: HashMap<*const Dictionary, Rc<Font<'a>>>,
    text: String,
    /// Where on the page the last string ended.
    last_end: (f32, f32),
}

/// The settings that decide where the next string is drawn.
#[derive(Clone)]
struct DrawingState<'a> {
    to_page: Matrix,
    line_start: Matrix,
    position: Matrix,
    font: Option<Rc<Font<'a>>>,
    font_size: f32,
    line_height: f32,
    character_spacing: f32,
}

impl DrawingState<'_> {
    fn start_line(&mut self, start: Matrix) {
        (self.line_start, self.position) = (start, start);
    }

    fn move_line(&mut self, x: f32, y: f32) {
        self.start_line(multiply(translation(x, y), self.line_start));
    }

    fn advance(&mut self, distance: f32) {
        self.position = multiply(translation(distance, 0.0), self.position);
    }
}

impl<'a> PageReader<'a> {
    /// Creates a reader that has read no font yet.
    pub fn new(document: &'a Document) -> Self {
        Self { document, fonts: HashMap::new(), text: String::new(), last_end: (0.0, 0.0) }
    }

    /// Returns the text of a page, in the order in which it is drawn.
    pub fn read(&mut self, page: ObjectId) -> Result<String> {
        let document = self.document;
        let (own, shared) = document.get_page_resources(page)?;
        let shared = shared.into_iter().filter_map(|id| document.get_dictionary(id).ok());
        let resources = Vec::from_iter(own.into_iter().chain(shared));
        let state = DrawingState {
            to_page: IDENTITY,
            line_start: IDENTITY,
            position: IDENTITY,
            font: None,
            font_size: 1.0,
            line_height: 0.0,
            character_spacing: 0.0,
        };
        self.text.clear();
        let limit = lopdf::DEFAULT_MAX_DECOMPRESSED_SIZE;
        self.draw(&document.get_page_content_with_limit(page, limit)?, &resources, state, 0)?;
        Ok(std::mem::take(&mut self.text))
    }

    /// Follows the operators of a page or a form.
    fn draw(
        &mut self,
        content: &[u8],
        resources: &[&'a Dictionary],
        mut state: DrawingState<'a>,
        depth: usize,
    ) -> Result<()> {
        let mut saved = Vec::new();
        for operation in Content::decode(content)?.operations {
            let operands = &operation.operands;
            let numbers = Vec::from_iter(operands.iter().filter_map(|one| one.as_float().ok()));
            match (operation.operator.as_str(), &numbers[..]) {
                ("q", _) => saved.push(state.clone()),
                ("Q", _) => state = saved.pop().unwrap_or(state),
                ("cm", &[a, b, c, d, e, f]) => {
                    state.to_page = multiply([a, b, c, d, e, f], state.to_page);
                }
                ("BT", _) => state.start_line(IDENTITY),
                ("Tm", &[a, b, c, d, e, f]) => state.start_line([a, b, c, d, e, f]),
                ("Td", &[x, y]) => state.move_line(x, y),
                ("TD", &[x, y]) => {
                    state.line_height = -y;
                    state.move_line(x, y);
                }
                ("TL", &[height]) => state.line_height = height,
                ("Tc", &[spacing]) => state.character_spacing = spacing,
                ("Tf", &[size]) => {
                    state.font = self.font(resources, &operands[0]);
                    state.font_size = size;
                }
                ("Tj" | "TJ", _) => self.show(operands.last(), &mut state),
                ("T*" | "'" | "\"", _) => {
                    state.move_line(0.0, -state.line_height);
                    self.show(operands.last(), &mut state);
                }
                ("Do", _) if depth < MAX_FORM_DEPTH && !operands.is_empty() => {
                    self.draw_form(resources, &operands[0], state.clone(), depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn draw_form(
        &mut self,
        resources: &[&'a Dictionary],
        name: &Object,
        mut state: DrawingState<'a>,
        depth: usize,
    ) -> Result<()> {
        let Some(Object::Stream(form)) = self.resource(resources, b"XObject", name) else {
            return Ok(());
        };
        if form.dict.get(b"Subtype").and_then(Object::as_name).ok() != Some(b"Form") {
            return Ok(());
        }
        let matrix = array(form.dict.get(b"Matrix").ok(), self.document);
        let matrix = Vec::from_iter(matrix.iter().filter_map(|number| number.as_float().ok()));
        state.to_page = multiply(matrix.try_into().unwrap_or(IDENTITY), state.to_page);
        let own = form.dict.get_deref(b"Resources", self.document).and_then(Object::as_dict);
        let resources = Vec::from_iter(own.into_iter().chain(resources.iter().copied()));
        self.draw(&form.get_plain_content()?, &resources, state, depth)
    }

    fn resource(
        &self,
        resources: &[&'a Dictionary],
        kind: &[u8],
        name: &Object,
    ) -> Option<&'a Object> {
        resources.iter().find_map(|resources| {
            let of_kind = resources.get_deref(kind, self.document).ok()?.as_dict().ok()?;
            of_kind.get_deref(name.as_name().ok()?, self.document).ok()
        })
    }

    fn font(&mut self, resources: &[&'a Dictionary], name: &Object) -> Option<Rc<Font<'a>>> {
        let font = self.resource(resources, b"Font", name)?.as_dict().ok()?;
        let known = self.fonts.entry(ptr::from_ref(font));
        Some(known.or_insert_with(|| Font::new(font, self.document).into()).clone())
    }

    /// Adds a string, or a list of strings and the distances between them.
    fn show(&mut self, shown: Option<&Object>, state: &mut DrawingState<'a>) {
        match shown {
            Some(Object::String(string, _)) => self.show_string(string, state),
            Some(Object::Array(parts)) => {
                for part in parts {
                    match part.as_float() {
                        Ok(thousandths) => state.advance(-thousandths / 1000.0 * state.font_size),
                        Err(_) => self.show(Some(part), state),
                    }
                }
            }
            _ => {}
        }
    }

    fn show_string(&mut self, string: &[u8], state: &mut DrawingState<'a>) {
        let Some(font) = state.font.clone() else { return };
        let text = font.decode(string);
        let [a, b, _, _, x, y] = multiply(state.position, state.to_page);
        // The gap is measured along and across the line, which may be rotated.
        let (gap_x, gap_y) = (x - self.last_end.0, y - self.last_end.1);
        let scale = (a * a + b * b) * state.font_size;
        let (along, across) = ((gap_x * a + gap_y * b) / scale, (gap_y * a - gap_x * b) / scale);
        if across.abs() > LINE_GAP {
            self.text.push('\n');
        } else if !(-1.0..=WORD_GAP).contains(&along)
            && !self.text.ends_with(' ')
            && !text.starts_with(' ')
        {
            self.text.push(' ');
        }
        self.text.extend(text.chars().map(|c| if c.is_control() { ' ' } else { c }));
        let widths = font.widths(string).map(|width| width * state.font_size);
        state.advance(widths.map(|width| width + state.character_spacing).sum());
        let [.., x, y] = multiply(state.position, state.to_page);
        self.last_end = (x, y);
    }
}

fn translation(x: f32, y: f32) -> Matrix {
    [1.0, 0.0, 0.0, 1.0, x, y]
}

/// Returns the transformation that applies `first` and then `second`.
fn multiply(first: Matrix, second: Matrix) -> Matrix {
    let [a, b, c, d, e, f] = first;
    let apply = |x: f32, y: f32| (x * second[0] + y * second[2], x * second[1] + y * second[3]);
    let ((a, b), (c, d), (e, f)) = (apply(a, b), apply(c, d), apply(e, f));
    [a, b, c, d, e + second[4], f + second[5]]
}
