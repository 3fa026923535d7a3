//! Reading the text of a PDF.
//!
//! A malformed PDF can make the parser panic, loop or use any amount of memory, so the parser runs
//! in a helper process. That writes the number of pages and then the text of each, and ends each of
//! those with a NUL.

mod font;
mod page;

use std::{
    env,
    error::Error,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek, Write},
    os::unix::fs::FileExt,
    process::ExitCode,
    time::{Duration, Instant},
};

use lopdf::Document;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use crate::{sandbox::Converter, text};
use page::PageReader;

/// The `argv[0]` that makes weir run as the helper. The number of the first page follows it.
const HELPER_NAME: &str = "weir-pdf";
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_MEMORY_BYTES: u64 = 1 << 30;
const MAX_PAGE_BYTES: u64 = 16 << 20;

/// A reader of a PDF's text, with a heading for each page. It converts only the pages that are read.
pub struct PdfText {
    file: File,
    deadline: Instant,
    cancel: CancellationToken,
    /// Absent if the last page ended the helper, so that the next needs a new one.
    helper: Option<BufReader<Converter>>,
    page_count: usize,
    next_page: usize,
    unread: Cursor<String>,
}

impl PdfText {
    /// Whether `file` starts as a PDF does.
    pub fn is_pdf(file: &File) -> bool {
        let mut start = [0; 5];
        file.read_exact_at(&mut start, 0).is_ok() && start == *b"%PDF-"
    }

    /// Starts to read `file`. Fails if it has no page that can be found.
    pub fn open(file: File, cancel: CancellationToken) -> io::Result<Self> {
        let mut pdf = Self {
            file,
            deadline: Instant::now() + TIMEOUT,
            cancel,
            helper: None,
            page_count: 0,
            next_page: 1,
            unread: Cursor::default(),
        };
        pdf.page_count = pdf.start_helper()?;
        Ok(pdf)
    }

    /// Starts a helper at the next page, and returns the number of pages.
    fn start_helper(&mut self) -> io::Result<usize> {
        self.file.rewind()?;
        let (input, first) = (self.file.try_clone()?, self.next_page.to_string());
        let helper =
            Converter::start(HELPER_NAME, &first, input, self.deadline, self.cancel.clone())?;
        self.helper = Some(BufReader::new(helper));
        let count = self.next_part()?.and_then(|count| count.parse().ok());
        count.filter(|&count| count > 0).ok_or_else(|| {
            io::Error::other("it is a PDF that is damaged, too large or locked with a password")
        })
    }

    /// Returns the helper's output up to the next NUL, or `None` if the helper ends before that.
    fn next_part(&mut self) -> io::Result<Option<String>> {
        let Some(mut helper) = self.helper.take() else { return Ok(None) };
        let mut part = Vec::new();
        if helper.by_ref().take(MAX_PAGE_BYTES).read_until(0, &mut part).is_err() {
            let limit = text::seconds(TIMEOUT);
            return Err(io::Error::other(format!("reading the PDF took more than {limit}")));
        }
        if part.pop() != Some(0) {
            return Ok(None);
        }
        self.helper = Some(helper);
        Ok(Some(String::from_utf8_lossy(&part).into_owned()))
    }

    fn convert_next_page(&mut self) -> io::Result<Option<String>> {
        if self.helper.is_none() {
            self.start_helper()?;
        }
        self.next_part()
    }

    /// Returns the next page with its heading, which says why if there is no text.
    fn next_page_with_heading(&mut self) -> String {
        let page = format!("page {} of {}", self.next_page, self.page_count);
        let shown = match self.convert_next_page() {
            Ok(Some(text)) if text.is_empty() => {
                format!("[{page} has no text; it may be a scan]\n")
            }
            Ok(Some(text)) => format!("[{page}]\n{text}"),
            Ok(None) => format!("[{page} cannot be read]\n"),
            Err(error) => {
                self.next_page = self.page_count;
                format!("[{page} and those after it cannot be read: {error}]\n")
            }
        };
        self.next_page += 1;
        shown
    }
}

impl Read for PdfText {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.fill_buf()?.is_empty() && self.next_page <= self.page_count {
            self.unread = Cursor::new(self.next_page_with_heading());
        }
        self.unread.read(buffer)
    }
}

/// Runs the helper if this process was started as one, and returns its exit code.
pub fn run_pdf_helper_if_asked() -> Option<ExitCode> {
    let mut args = env::args_os();
    args.next().filter(|name| name == HELPER_NAME)?;
    let first_page = args.next()?.to_str()?.parse().ok()?;
    // The limit on processor time ends the helper even if weir has been killed.
    let limits = [
        (Resource::Cpu, TIMEOUT.as_secs() + 1),
        (Resource::Data, MAX_MEMORY_BYTES),
        (Resource::Core, 0),
    ];
    for (resource, limit) in limits {
        // This fails if the user's own limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    Some(if write_pages(first_page).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write_pages(first_page: u32) -> Result<(), Box<dyn Error>> {
    let document = Document::load_from(io::stdin())?;
    let write_part = |part: &str| {
        let mut output = io::stdout().lock();
        write!(output, "{part}\0").and_then(|()| output.flush())
    };
    let pages = document.get_pages();
    write_part(&pages.len().to_string())?;
    let mut reader = PageReader::new(&document);
    for (_, &page) in pages.range(first_page..) {
        let text = reader.read(page)?;
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
        write_part(&String::from_iter(lines.flat_map(|line| [line, "\n"])))?;
    }
    Ok(())
}
