//! weir in a pty, seen through a terminal emulator.

use std::{
    fs::File,
    io::{Read, Write},
    num::NonZero,
    os::fd::BorrowedFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{PATIENCE, World, wait_until};

const ROWS: NonZero<u16> = NonZero::new(24).unwrap();

pub const ENTER: &str = "\r";
/// As terminals that can tell it from the start of a sequence send it.
pub const ESC: &str = "\x1b[27u";
pub const UP: &str = "\x1b[A";
pub const RIGHT: &str = "\x1b[C";
pub const SHIFT_TAB: &str = "\x1b[Z";
pub const DOWN: &str = "\x1b[B";

pub struct Terminal {
    /// With its keyboard, until the terminal is closed.
    pty: Option<(Box<dyn MasterPty + Send>, File)>,
    is_closing: Arc<AtomicBool>,
    child: Box<dyn Child + Send + Sync>,
    /// The emulator, and every byte that it has been sent.
    shown: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl World {
    pub fn repl(&self, args: &[&str]) -> Terminal {
        let terminal = self.in_terminal(args, 80);
        // A question may take the input box's place before that is ever seen.
        terminal.wait("the input box or a question", |terminal| {
            ["─╯", "━━ "].iter().any(|frame| terminal.screen().contains(frame))
        });
        terminal
    }

    /// The terminal already shows a line, as it would under a shell.
    pub fn in_terminal(&self, args: &[&str], cols: u16) -> Terminal {
        let pair = native_pty_system()
            .openpty(PtySize { rows: ROWS.get(), cols, ..PtySize::default() })
            .unwrap();
        let mut command = CommandBuilder::from_argv(
            super::systems::words_for(super::world::binary()).into_iter().map(Into::into).collect(),
        );
        command.env_clear();
        for (name, value) in &self.env {
            command.env(name, value);
        }
        command.args(args);
        command.cwd(&self.work);
        let mut parser = vt100::Parser::new(ROWS, cols.try_into().unwrap(), 5000);
        parser.process(b"earlier shell output\r\n");
        let shown = Arc::new(Mutex::new((parser, Vec::new())));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), shown.clone());
        let is_closing = Arc::new(AtomicBool::new(false));
        let stops = is_closing.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut buffer)
                && !stops.load(Relaxed)
            {
                let (parser, bytes) = &mut *shared.lock().unwrap();
                parser.process(&buffer[..count]);
                bytes.extend(&buffer[..count]);
            }
        });
        let child = pair.slave.spawn_command(command).unwrap();
        // The library's own writer would type an end of file when it is dropped.
        // SAFETY: `pair.master` keeps the descriptor open.
        let keyboard = unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) }
            .try_clone_to_owned()
            .unwrap();
        Terminal { pty: Some((pair.master, keyboard.into())), is_closing, child, shown }
    }
}

impl Terminal {
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.pty.as_mut().unwrap().1.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn send(&mut self, line: &str) -> &mut Self {
        self.press(line).press(ENTER)
    }

    /// Answers weir's question about the background, as a terminal does.
    pub fn with_background(&mut self, [red, green, blue]: [u8; 3]) -> &mut Self {
        self.wait("the question", |terminal| terminal.bytes().contains("\x1b]11;?"));
        self.press(&format!("\x1b]11;rgb:{red:02x}/{green:02x}/{blue:02x}\x1b\\"))
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.press(&format!("\x1b[200~{text}\x1b[201~"))
    }

    pub fn screen(&self) -> String {
        self.inspect(|screen| {
            screen.rows(0, u16::MAX).map(|row| row.trim_end().to_owned() + "\n").collect()
        })
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&vt100::Screen) -> T) -> T {
        look(self.shown.lock().unwrap().0.screen())
    }

    /// The scrollback and then the screen.
    pub fn transcript(&self) -> String {
        let mut screen = self.inspect(Clone::clone);
        screen.set_scrollback(usize::MAX);
        let mut rows = Vec::new();
        for offset in (0..=screen.scrollback()).rev() {
            screen.set_scrollback(offset);
            rows.extend(screen.rows(0, u16::MAX).take(if offset == 0 { usize::MAX } else { 1 }));
        }
        rows.join("\n")
    }

    pub fn bytes(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn wait(&self, what: &str, is_true: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_true(self) {
            assert!(start.elapsed() < PATIENCE, "never saw {what:?} on:\n{}", self.transcript());
            thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait(text, |terminal| terminal.screen().contains(text));
    }

    /// Until this many turns have shown their receipts.
    #[track_caller]
    pub fn wait_for_turns(&self, count: usize) {
        self.wait("the receipt", |terminal| {
            terminal.transcript().matches("to the local model").count() >= count
        });
    }

    /// Until a question is up and takes keys, which it shows by no longer dimming them.
    #[track_caller]
    pub fn question(&mut self, about: &str) -> &mut Self {
        self.wait(about, |terminal| {
            let screen = terminal.screen();
            let Some(keys) = screen.lines().position(|line| line.contains("1. Yes")) else {
                return false;
            };
            let prompt = screen.rfind("━━ ").map_or("", |start| &screen[start..]);
            prompt.contains(about)
                && terminal
                    .inspect(|screen| screen.cell(keys as u16, 2).is_some_and(|cell| cell.bold()))
        });
        self
    }

    pub fn resize(&self, cols: u16) {
        let mut shown = self.shown.lock().unwrap();
        self.pty
            .as_ref()
            .unwrap()
            .0
            .resize(PtySize { rows: ROWS.get(), cols, ..PtySize::default() })
            .unwrap();
        shown.0.screen_mut().set_size(ROWS, cols.try_into().unwrap());
    }

    /// As when its window is closed. The redraw wakes the reader, which holds it open too.
    pub fn close(&mut self) {
        self.is_closing.store(true, Relaxed);
        self.resize(70);
        self.pty = None;
    }

    /// For a dialog that takes no answer in its first moment.
    pub fn settle(&mut self) -> &mut Self {
        thread::sleep(Duration::from_millis(400));
        self
    }

    pub fn is_raw(&self) -> bool {
        !format!("{:?}", self.pty.as_ref().unwrap().0.get_termios().unwrap().local_flags)
            .contains("ICANON")
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn exit_code(&mut self) -> u32 {
        wait_until("weir exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            drop(self.child.kill());
            drop(self.child.wait());
        }
    }
}
