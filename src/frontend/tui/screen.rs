//! Controls the terminal: sets its modes, and redraws the live region at the bottom.
//!
//! Every cursor move is relative and the screen is never cleared, so whatever is above stays as it
//! is.

use std::{
    io::{self, Write},
    panic,
    sync::atomic::{AtomicBool, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use crossterm::{
    cursor::{Hide, MoveToColumn, MoveUp, Show},
    event::{
        DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags,
        PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
    },
    execute, queue,
    style::{Attribute, Print, PrintStyledContent, ResetColor, SetAttribute, SetBackgroundColor},
    terminal::{
        self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
        EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
    },
};
use ratatui::{backend::IntoCrossterm, style::Style};
use rustix::process::{Signal, kill_current_process_group};

use super::{palette::Palette, paragraph::ScreenRow};
use crate::config::NotifyMode;

const FALLBACK_SIZE: Size = Size { width: 80, height: 24 };

static MODES_ARE_SET: AtomicBool = AtomicBool::new(false);

/// A size in columns and rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

/// The position of the text cursor within a live region.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Caret {
    pub row: usize,
    pub column: usize,
}

/// The rows at the bottom of the screen that are redrawn in each frame, or a part of them.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LiveRegion {
    pub rows: Vec<ScreenRow>,
    /// If this is `None`, the cursor is hidden on the first row, where no resize can make it lose
    /// its place.
    pub caret: Option<Caret>,
}

impl LiveRegion {
    /// Returns this region with `rows` added above it.
    pub fn below(self, mut rows: Vec<ScreenRow>) -> Self {
        let caret = self.caret.map(|caret| Caret { row: caret.row + rows.len(), ..caret });
        rows.extend(self.rows);
        Self { rows, caret }
    }
}

impl From<Vec<ScreenRow>> for LiveRegion {
    fn from(rows: Vec<ScreenRow>) -> Self {
        Self { rows, caret: None }
    }
}

/// The terminal in raw mode, with what was last drawn on it. Dropping it restores the terminal's
/// modes, and so does a panic.
pub struct Screen {
    size: Size,
    shown: LiveRegion,
    /// How far the cursor is below the first live row.
    cursor_row: usize,
    /// Whether a resize has made `shown` unreliable, so that every row must be redrawn.
    is_stale: bool,
    palette: Palette,
    is_on_alternate_screen: bool,
}

impl Screen {
    /// Puts the terminal in raw mode.
    pub fn enter() -> io::Result<Self> {
        let earlier_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore_modes();
            earlier_hook(panic);
        }));
        set_modes()?;
        Ok(Self {
            size: FALLBACK_SIZE,
            shown: LiveRegion::default(),
            cursor_row: 0,
            is_stale: false,
            palette: Palette::from_environment(),
            is_on_alternate_screen: false,
        })
    }

    /// Returns the terminal's size, and adjusts to any resize. Call it before each frame, since the
    /// size changes before the resize event arrives.
    pub fn measure(&mut self) -> Size {
        let size = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        let size = size.map_or(FALLBACK_SIZE, |size| Size {
            width: size.columns.into(),
            height: size.rows.into(),
        });
        if size != self.size {
            // The terminal has rewrapped the rows above the cursor.
            let Caret { row, column } = self.shown.caret.unwrap_or_default();
            let above =
                self.shown.rows.iter().take(row).map(|row| row.width().div_ceil(size.width).max(1));
            self.cursor_row = above.sum::<usize>() + column / size.width;
            self.size = size;
            self.is_stale = true;
        }
        size
    }

    /// Adds `finished` to the scrollback, and shows `live` below it. An unchanged frame writes
    /// nothing.
    pub fn draw(&mut self, finished: &[ScreenRow], live: LiveRegion) -> io::Result<()> {
        self.is_stale |= self.palette.update();
        if finished.is_empty() && live == self.shown && !self.is_stale {
            return Ok(());
        }
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate, Hide, Print('\r'))?;
        move_up(
            &mut out,
            if self.is_on_alternate_screen { self.size.height } else { self.cursor_row },
        )?;
        if self.is_stale {
            erase_below(&mut out)?;
        }
        for row in finished {
            print(&mut out, row, &mut self.palette)?;
            queue!(out, Print("\r\n"))?;
        }
        // If a live row wrapped, moving up by the number of rows would miss the first one.
        queue!(out, DisableLineWrap)?;
        let unmoved =
            if finished.is_empty() && !self.is_stale { &self.shown.rows[..] } else { &[] };
        for (index, row) in live.rows.iter().enumerate() {
            queue!(out, Print(if index == 0 { "" } else { "\r\n" }))?;
            if unmoved.get(index) != Some(row) {
                print(&mut out, row, &mut self.palette)?;
            }
        }
        match live.rows.last() {
            Some(last) => {
                queue!(out, MoveToColumn(cell(last.width())), Clear(ClearType::FromCursorDown))?
            }
            None => erase_below(&mut out)?,
        }
        let Caret { row, column } = live.caret.unwrap_or_default();
        move_up(&mut out, live.rows.len().saturating_sub(row + 1))?;
        queue!(out, EnableLineWrap, MoveToColumn(cell(column)))?;
        if live.caret.is_some() {
            queue!(out, Show)?;
        }
        queue!(out, EndSynchronizedUpdate)?;
        self.shown = live;
        self.cursor_row = row;
        self.is_stale = false;
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out).and_then(|()| stdout.flush())
    }

    /// Switches to a screen of its own that has no scrollback, or back from it.
    pub fn use_alternate_screen(&mut self, is_wanted: bool) -> io::Result<()> {
        if is_wanted == self.is_on_alternate_screen {
            return Ok(());
        }
        self.draw(&[], LiveRegion::default())?;
        self.is_on_alternate_screen = is_wanted;
        if is_wanted {
            execute!(io::stdout(), EnterAlternateScreen)
        } else {
            execute!(io::stdout(), LeaveAlternateScreen)
        }
    }

    /// Hands the terminal back to the shell until weir is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.hand_over()?;
        kill_current_process_group(Signal::TSTP)?;
        self.reclaim()
    }

    /// Erases the live region and restores the terminal's modes, so that another program can use
    /// it.
    pub fn hand_over(&mut self) -> io::Result<()> {
        let erased =
            self.use_alternate_screen(false).and_then(|()| self.draw(&[], LiveRegion::default()));
        restore_modes();
        erased
    }

    /// Sets weir's terminal modes again after [`Self::hand_over`].
    pub fn reclaim(&mut self) -> io::Result<()> {
        set_modes()
    }

    /// Gets the user's attention with a bell or a desktop notification.
    pub fn notify(&mut self, how: NotifyMode) -> io::Result<()> {
        match how {
            NotifyMode::Bell => execute!(io::stdout(), Print('\x07')),
            NotifyMode::Desktop => execute!(io::stdout(), Print("\x1b]9;weir needs you\x07")),
            NotifyMode::Off => Ok(()),
        }
    }

    /// Puts `text` on the clipboard through the terminal (OSC 52), so that it works over SSH.
    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), Print(format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        drop(self.use_alternate_screen(false));
        restore_modes();
    }
}

fn set_modes() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    MODES_ARE_SET.store(true, Ordering::Relaxed);
    // With these flags a terminal tells Shift+Enter from Enter, and names a key in any layout.
    let flags = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES
        | KeyboardEnhancementFlags::REPORT_ALTERNATE_KEYS;
    execute!(io::stdout(), EnableBracketedPaste, PushKeyboardEnhancementFlags(flags))
}

fn restore_modes() {
    if MODES_ARE_SET.swap(false, Ordering::Relaxed) {
        // The terminal may be gone.
        let _ = execute!(
            io::stdout(),
            PopKeyboardEnhancementFlags,
            DisableBracketedPaste,
            SetAttribute(Attribute::Reset),
            Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

fn print(out: &mut Vec<u8>, row: &ScreenRow, palette: &mut Palette) -> io::Result<()> {
    // Erasing paints the rest of the row, without any spaces that a resize would wrap.
    match palette.resolve(Style { bg: row.fill, ..Style::new() }).bg {
        Some(fill) => queue!(
            out,
            SetBackgroundColor(fill.into_crossterm()),
            Clear(ClearType::UntilNewLine),
            ResetColor
        )?,
        None => queue!(out, Clear(ClearType::UntilNewLine))?,
    }
    for piece in row.pieces().iter().filter(|piece| !piece.content.is_empty()) {
        let style = palette.resolve(Style { bg: piece.style.bg.or(row.fill), ..piece.style });
        if style == Style::new() {
            queue!(out, Print(&piece.content))?;
        } else {
            queue!(out, PrintStyledContent(style.into_crossterm().apply(&*piece.content)))?;
        }
    }
    Ok(())
}

/// Erases the cursor's row and everything below it. It clears from the second column, because some
/// terminals copy the screen to the scrollback when it is cleared from the top left corner.
fn erase_below(out: &mut Vec<u8>) -> io::Result<()> {
    queue!(out, Clear(ClearType::UntilNewLine))?;
    queue!(out, MoveToColumn(1), Clear(ClearType::FromCursorDown), Print('\r'))
}

/// Moves the cursor up. A move of zero is left out, since terminals read it as a move of one.
fn move_up(out: &mut Vec<u8>, rows: usize) -> io::Result<()> {
    if rows == 0 { Ok(()) } else { queue!(out, MoveUp(cell(rows))) }
}

/// Converts a number of columns or rows to the terminal's type, saturating.
pub fn cell(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}
