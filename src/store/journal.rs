//! Append-only JSON Lines files whose first line names the format and its version.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, Result},
    text::mask,
};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Format<'a> {
    pub format: &'a str,
    pub version: u32,
}

const LONGEST_HEADER: u64 = 200;

impl Format<'_> {
    pub fn header(self) -> String {
        format!("{}\n", serde_json::json!(self))
    }

    /// False for a file whose writer never got to the end of its header.
    fn heads(self, file: &File) -> io::Result<bool> {
        let mut start = Vec::new();
        Window { file, bytes: 0..LONGEST_HEADER.min(file.metadata()?.len()) }
            .read_to_end(&mut start)?;
        let header = start.iter().position(|&byte| byte == b'\n').map(|end| &start[..end]);
        match header.map(serde_json::from_slice::<Format<'_>>) {
            None if self.header().as_bytes().starts_with(&start) => Ok(false),
            Some(Ok(found)) if found.format == self.format => {
                if found.version <= self.version {
                    Ok(true)
                } else {
                    Err(io::Error::other("it was written by a newer weir; upgrade weir"))
                }
            }
            _ => Err(io::Error::other(format!(
                "it is damaged, or no {} file; move it out of the way",
                self.format
            ))),
        }
    }
}

/// The file is created by the first append, so a run that does nothing leaves nothing.
#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    format: Format<'static>,
    file: Option<Arc<File>>,
    /// For a file that only this process may write: how long it is up to its last whole line.
    exclusive: Option<u64>,
}

impl Journal {
    pub fn new(path: PathBuf, format: Format<'static>) -> Self {
        Self { path, format, file: None, exclusive: None }
    }

    /// It holds the file against every other weir from its first use until it is dropped.
    pub fn exclusive(path: PathBuf, format: Format<'static>) -> Self {
        Self { exclusive: Some(0), ..Self::new(path, format) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn claim(&mut self) -> Result<()> {
        self.file = Some(self.open().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => in_use(&self.path),
            _ => Error::io("write", &self.path, error),
        })?);
        Ok(())
    }

    /// Adds one line in one write, with known credentials masked.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        let mut write = || self.write(&mask::apply(&(serde_json::to_string(record)? + "\n")));
        write().map_err(|error| Error::io("write", &self.path, error))
    }

    /// Adds several lines in one write, unmasked, for records whose every byte is needed again.
    pub fn append_verbatim(&mut self, records: &[impl Serialize]) -> io::Result<()> {
        let mut lines = String::new();
        for record in records {
            lines += &serde_json::to_string(record)?;
            lines.push('\n');
        }
        self.write(&lines)
    }

    /// Returns once what has been added would outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.sync_data())
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        let written = (&*file).write_all(line.as_bytes());
        match (&written, &mut self.exclusive) {
            (Ok(()), length) => {
                if let Some(length) = length {
                    *length += line.len() as u64;
                }
            }
            (Err(_), Some(length)) => drop(file.set_len(*length)),
            // Closing the file has the next write first seal off any torn line.
            (Err(_), None) => return written,
        }
        self.file = Some(file);
        written
    }

    fn open(&mut self) -> io::Result<Arc<File>> {
        let mut file = super::append_private(&self.path)?;
        let header = self.format.header();
        // Even those who share a file take turns here, since two may find it new at once.
        if self.exclusive.is_some() {
            file.try_lock()?
        } else {
            file.lock()?
        }
        let length = file.metadata()?.len();
        if !self.format.heads(&file)? {
            file.set_len(0)?;
            file.write_all(header.as_bytes())?;
        } else {
            let mut last = [0];
            file.read_exact_at(&mut last, length - 1)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        match &mut self.exclusive {
            Some(length) => *length = file.metadata()?.len(),
            None => file.unlock()?,
        }
        Ok(file.into())
    }

    /// Of an exclusive one that is open.
    pub fn length(&self) -> u64 {
        self.exclusive.unwrap_or(0)
    }

    /// What it has now, from what was once its [length](Self::length).
    pub fn since(&self, offset: u64) -> Excerpt {
        Excerpt { path: self.path.clone(), file: self.file.clone(), bytes: offset..self.length() }
    }

    /// Every record. A missing file has none, and only a line that a crash tore is passed over.
    pub fn read<T: DeserializeOwned>(path: &Path, expected: Format<'_>) -> Result<Vec<T>> {
        let (records, damage) = Self::salvage(path, expected);
        damage.map_or(Ok(records), Err)
    }

    /// The first record, without reading the rest.
    pub fn read_first<T: DeserializeOwned>(path: &Path, expected: Format<'_>) -> Result<Option<T>> {
        Excerpt::of_file(path, expected)?.read().next().transpose()
    }

    /// The records that can be read, and the error for the rest.
    pub fn salvage<T: DeserializeOwned>(
        path: &Path,
        expected: Format<'_>,
    ) -> (Vec<T>, Option<Error>) {
        let whole = match Excerpt::of_file(path, expected) {
            Ok(whole) => whole,
            Err(error) => return (Vec::new(), Some(error)),
        };
        let mut damage = None;
        let records = whole
            .read()
            .filter_map(|line| line.map_err(|error| _ = damage.get_or_insert(error)).ok());
        (records.collect(), damage)
    }
}

/// Some whole lines of a journal. They can be read even once the file has been moved.
#[derive(Debug, Clone, Default)]
pub struct Excerpt {
    path: PathBuf,
    file: Option<Arc<File>>,
    bytes: Range<u64>,
}

impl Excerpt {
    /// All of the file. A missing one has no lines.
    fn of_file(path: &Path, expected: Format<'_>) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let length = if expected.heads(&file)? { file.metadata()?.len() } else { 0 };
            io::Result::Ok(Self { path: path.into(), file: Some(file.into()), bytes: 0..length })
        };
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            whole => whole.map_err(|error| Error::io("read", path, error)),
        }
    }

    /// As [`Journal::read`], but one record at a time.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = Result<T>> {
        let lines = self.file.iter().flat_map(|file| {
            BufReader::new(Window { file, bytes: self.bytes.clone() }).split(b'\n').enumerate()
        });
        lines.filter_map(|(index, line)| match line.map(|line| serde_json::from_slice(&line)) {
            Err(error) => Some(Err(Error::io("read", &self.path, error))),
            Ok(_) if index == 0 && self.bytes.start == 0 => None,
            Ok(Err(error)) if error.is_eof() => None,
            Ok(record) => Some(record.map_err(|_| self.damage(index))),
        })
    }

    fn damage(&self, index: usize) -> Error {
        let number = (self.bytes.start == 0).then(|| format!(", number {}", index + 1));
        let problem =
            format!("{} has a damaged line{}", self.path.display(), number.unwrap_or_default());
        Error::failed(problem).hint("Mend it, or move the file out of the way.")
    }
}

/// Reads without the descriptor's own position, which appending moves. A file that has been cut short is an error, and the last.
struct Window<'a> {
    file: &'a File,
    bytes: Range<u64>,
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.bytes;
        let most = (end - start).min(buffer.len() as u64) as usize;
        let read = self.file.read_exact_at(&mut buffer[..most], start).map(|()| most);
        self.bytes.start = if read.is_ok() { start + most as u64 } else { end };
        read
    }
}

pub fn in_use(path: &Path) -> Error {
    Error::failed(format!("{} is in use by another weir", path.display()))
        .hint("Leave that one first, or start a new session.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format<'static> = Format { format: "test", version: 1 };

    #[test]
    fn a_torn_line_costs_no_other_record() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), FORMAT).append(&["first"]).unwrap();
        crate::store::append_private(&path).unwrap().write_all(b"[\"tor").unwrap();
        Journal::new(path.clone(), FORMAT).append(&["second"]).unwrap();
        assert_eq!(Journal::read::<[String; 1]>(&path, FORMAT).unwrap(), [["first"], ["second"]]);
    }

    #[test]
    fn an_excerpt_of_a_file_that_has_been_cut_short_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::exclusive(folder.path().join("journal.jsonl"), FORMAT);
        journal.append(&1).unwrap();
        let offset = journal.length();
        journal.append(&2).unwrap();
        let read = || Vec::from_iter(journal.since(offset).read::<u8>().map(Result::ok));
        assert_eq!(read(), [Some(2)]);
        File::options().write(true).open(journal.path()).unwrap().set_len(offset).unwrap();
        assert_eq!(read(), [None]);
    }

    #[test]
    fn a_newer_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), Format { version: 2, ..FORMAT }).append(&1).unwrap();
        let error = Journal::read::<u8>(&path, FORMAT).unwrap_err();
        assert!(error.to_string().contains("newer weir"), "{error}");
    }
}
