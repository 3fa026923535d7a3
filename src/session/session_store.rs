//! The sessions on disk.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::{FORMAT, Record, log::Rewound};
use crate::{
    error::{Error, Result},
    store::{self, Journal},
    text,
};

/// Its workspace and first message are among this many lines.
const HEAD_LINES: usize = 200;

pub struct SessionStore(pub PathBuf);

#[derive(Debug, Clone, serde::Serialize)]
pub struct Stored {
    pub id: String,
    pub path: PathBuf,
    pub updated: Timestamp,
    pub workspace: PathBuf,
    /// The start of its first message.
    pub title: String,
    #[serde(rename = "automatic")]
    pub is_automation: bool,
}

impl SessionStore {
    /// The one that was last written to comes first. Each is opened only when it is reached.
    pub fn all(&self) -> impl Iterator<Item = Stored> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let logs =
            files.filter(|file| file.path().extension().is_some_and(|ending| ending == "jsonl"));
        let mut logs: Vec<(Timestamp, PathBuf)> = logs
            .filter_map(|file| {
                Some((file.metadata().ok()?.modified().ok()?.try_into().ok()?, file.path()))
            })
            .collect();
        logs.sort();
        logs.into_iter().rev().map(|(updated, path)| Stored::at(path, updated))
    }

    /// Those in which something was said.
    pub fn of_workspace(&self, root: &Path) -> impl Iterator<Item = Stored> {
        let root = PathBuf::from(root.display().to_string());
        self.all().filter(move |stored| stored.workspace == root && !stored.title.is_empty())
    }

    /// The user's own latest. A later one that is damaged may be the one that they mean.
    pub fn latest(&self, root: &Path) -> Result<Option<Stored>> {
        let root = PathBuf::from(root.display().to_string());
        for stored in self.all().filter(|stored| !stored.is_automation) {
            let is_here = stored.workspace == root;
            match (is_here || stored.workspace.as_os_str().is_empty())
                .then(|| stored.damage())
                .flatten()
            {
                Some(error) => return Err(error),
                None if is_here && !stored.title.is_empty() => return Ok(Some(stored)),
                None => {}
            }
        }
        Ok(None)
    }

    /// By its id, or by a start or an end that only its id has.
    pub fn find(&self, id: &str) -> Result<Stored> {
        let is_meant = |own: &str| !id.is_empty() && (own.starts_with(id) || own.ends_with(id));
        let mut found: Vec<Stored> = self.all().filter(|stored| is_meant(&stored.id)).collect();
        match (found.pop(), found.len()) {
            (Some(only), 0) => Ok(only),
            (Some(_), others) => Err(Error::usage(format!(
                "`{id}` fits {} sessions; give more of the id",
                others + 1
            ))),
            (None, _) => Err(Error::usage(format!("there is no session `{id}`"))
                .hint("`weir sessions --all` lists them.")),
        }
    }
}

impl Stored {
    fn at(path: PathBuf, updated: Timestamp) -> Self {
        let id = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let lines = File::open(&path)
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().take(HEAD_LINES));
        let mut stored = Self {
            id,
            path: path.clone(),
            updated,
            workspace: PathBuf::new(),
            title: String::new(),
            is_automation: false,
        };
        for record in
            lines.map_while(|line| line.ok()).filter_map(|line| serde_json::from_str(&line).ok())
        {
            match record {
                Record::Start { workspace, is_automation, .. } => {
                    (stored.workspace, stored.is_automation) = (workspace.into(), is_automation)
                }
                Record::User { text, .. } => {
                    let first = text
                        .lines()
                        .find(|line| !line.trim().is_empty())
                        .unwrap_or("(piped input)");
                    stored.title = text::clip(first.trim(), 200).into();
                    break;
                }
                _ => {}
            }
        }
        stored
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// To look at: what can be read and was not rewound, and the error for the rest. Another weir may be writing it.
    pub fn records(&self) -> (Vec<Record>, Option<Error>) {
        let (all, damage) = Journal::salvage::<Record>(&self.path, FORMAT);
        let mut rewound = Rewound::default();
        for (position, record) in all.iter().enumerate() {
            rewound.take_in(position, record);
        }
        let standing = all.into_iter().enumerate().filter(|(at, _)| !rewound.contains(*at));
        (standing.map(|(_, record)| record).collect(), damage)
    }

    /// Why it has no title, if that is not for want of a message.
    fn damage(&self) -> Option<Error> {
        self.title.is_empty().then(|| self.records().1)?
    }

    /// `forget` is first given all that the user said in it.
    pub fn delete(&self, forget: impl FnOnce(&[&str]) -> Result<()>) -> Result<()> {
        let held = File::open(&self.path).map_err(|error| Error::io("read", &self.path, error))?;
        held.try_lock().map_err(|_| store::in_use(&self.path))?;
        let (records, _) = Journal::salvage::<Record>(&self.path, FORMAT);
        forget(&Vec::from_iter(records.iter().filter_map(Record::users_words)))?;
        let results = self.path.with_extension("");
        if results.exists() {
            fs::remove_dir_all(&results).map_err(|error| Error::io("remove", &results, error))?;
        }
        store::remove_file(&self.path.with_extension("draft"))?;
        store::remove_file(&self.path)
    }
}
