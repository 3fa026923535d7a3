//! What the user has trusted of a project.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    store::{Format, Journal},
};

const FILE: &str = "trust.jsonl";
const FORMAT: Format<'static> = Format { format: "weir.trust", version: 1 };

/// Two digests, since the model can edit a skill, and must not void the config's limits by that.
/// Each is empty for a part that is not there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trust {
    pub config: String,
    pub skills: String,
}

#[derive(Serialize, Deserialize)]
struct Line {
    time: jiff::Timestamp,
    #[serde(flatten)]
    trust: Trust,
}

impl Trust {
    /// The last line decides.
    pub fn load(folder: &Path) -> Result<Self> {
        let mut lines = Journal::read::<Line>(&folder.join(FILE), FORMAT)?;
        Ok(lines.pop().map(|line| line.trust).unwrap_or_default())
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        Journal::new(folder.join(FILE), FORMAT)
            .append(&Line { time: jiff::Timestamp::now(), trust: self.clone() })
    }
}
