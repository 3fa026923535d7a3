//! Turns what a program writes to a terminal into the plain lines that a person would see.

/// A longer line is passed on in pieces, so that it takes little memory.
const MAX_LINE_CHARS: usize = 16 << 10;
/// The modes that switch to the screen of a full-screen program.
const ALTERNATE_SCREEN_MODES: [u16; 3] = [47, 1047, 1049];

/// A converter from terminal output to text with no escape sequences and no carriage returns.
///
/// A line that is drawn over, as by a progress bar, appears only in its final state.
#[derive(Default)]
pub struct TerminalText {
    parser: vte::Parser,
    lines: TerminalLines,
}

#[derive(Default)]
struct TerminalLines {
    finished: String,
    current: Vec<char>,
    column: usize,
    omits_full_screens: bool,
    is_omitting: bool,
}

impl TerminalText {
    /// Returns a converter that leaves out what full-screen programs, such as editors, draw.
    pub fn without_full_screens() -> Self {
        let lines = TerminalLines { omits_full_screens: true, ..TerminalLines::default() };
        Self { lines, ..Self::default() }
    }

    /// Adds the next bytes, and returns the lines that they finish.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.parser.advance(&mut self.lines, bytes);
        std::mem::take(&mut self.lines.finished)
    }

    /// Removes and returns the line that has not been finished.
    pub fn take_unfinished_line(&mut self) -> String {
        self.lines.pass_on_current();
        std::mem::take(&mut self.lines.finished)
    }

    /// Whether the unfinished line ends as prompts do, such as `(Pdb) ` or `Password:`.
    pub fn ends_in_prompt(&self) -> bool {
        self.lines.current.last().is_some_and(|&last| " :>?$#)]".contains(last))
    }
}

impl TerminalLines {
    fn pass_on_current(&mut self) {
        self.finished.extend(self.current.drain(..));
        self.column = 0;
    }

    fn finish_line(&mut self) {
        self.pass_on_current();
        self.finished.push('\n');
    }
}

impl vte::Perform for TerminalLines {
    fn print(&mut self, character: char) {
        if self.is_omitting {
            return;
        }
        if self.column >= MAX_LINE_CHARS {
            self.pass_on_current();
        }
        if self.current.len() <= self.column {
            self.current.resize(self.column + 1, ' ');
        }
        self.current[self.column] = character;
        self.column += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            _ if self.is_omitting => {}
            b'\n' => self.finish_line(),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            b'\x08' => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, marks: &[u8], _: bool, action: char) {
        let first = parameters.iter().flatten().next().copied().unwrap_or(0);
        let distance = usize::from(first.max(1));
        match (marks, action) {
            (b"?", 'h' | 'l') if ALTERNATE_SCREEN_MODES.contains(&first) => {
                let is_omitting = self.omits_full_screens && action == 'h';
                if is_omitting && !self.is_omitting {
                    self.finished += "[what a full-screen program drew is left out]\n";
                }
                self.is_omitting = is_omitting;
            }
            _ if self.is_omitting => {}
            // These move the cursor right, left and to a column.
            (b"", 'C') => self.column += distance,
            (b"", 'D') => self.column = self.column.saturating_sub(distance),
            (b"", 'G') => self.column = distance - 1,
            // These erase the rest of the line, and all of it.
            (b"", 'K') if first == 0 => self.current.truncate(self.column),
            (b"", 'K') if first == 2 => self.current.clear(),
            // These move to another row, where the text must not run into this one's.
            (b"", 'A' | 'B' | 'E' | 'F' | 'H' | 'd' | 'f') if !self.current.is_empty() => {
                self.finish_line()
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(mut converter: TerminalText, output: &str) -> String {
        let lines: String = output.bytes().map(|byte| converter.push(&[byte])).collect();
        lines + &converter.take_unfinished_line()
    }

    #[test]
    fn escape_sequences_are_dropped_wherever_the_output_is_split() {
        let output = "\x1b]0;title\x07\x1b[1;31m日本\x1b[0m\tb\r\n(Pdb) ";
        assert_eq!(convert(TerminalText::default(), output), "日本\tb\n(Pdb) ");
    }

    #[test]
    fn a_line_that_is_drawn_over_has_its_final_state() {
        let output = "10% of it\r100%\x1b[K\r\nab\x08c\r\n";
        assert_eq!(convert(TerminalText::default(), output), "100%\nac\n");
    }

    #[test]
    fn a_full_screen_is_left_out_only_on_request() {
        let output = "\x1b[?1049h\x1b[1;1Hone\x1b[2;1Htwo\r\n\x1b[?1049lafter";
        assert_eq!(convert(TerminalText::default(), output), "one\ntwo\nafter");
        assert_eq!(
            convert(TerminalText::without_full_screens(), output),
            "[what a full-screen program drew is left out]\nafter"
        );
    }
}
