//! The limits that an administrator sets. Each file can only narrow what came before it.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::{ReviewMode, Threshold, Vars, mcp::review_mode, services::Services};
use crate::{
    error::{Error, Result},
    types::HostPattern,
    yaml::{Field, Findings, Table},
};

const SYSTEM_FILE: &str = "/etc/weir/policy.yaml";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Managed {
    pub files: Vec<PathBuf>,
    /// Above it, a call always asks.
    pub ceiling: Option<Threshold>,
    pub airgap: bool,
    /// Each rule as it would follow `deny`.
    pub denials: Vec<String>,
}

impl Managed {
    /// A file that is there and cannot be read is an error, since running without it would be failing open.
    pub(super) fn load(workspace: &Path) -> Result<(Self, Services)> {
        let (mut managed, mut services) = (Self::default(), Services::default());
        let named = env::var_os("WEIR_MANAGED_POLICY").filter(|path| !path.is_empty());
        for (path, is_needed) in [(SYSTEM_FILE.into(), false)]
            .into_iter()
            .chain(named.map(|path| (PathBuf::from(path), true)))
        {
            let path =
                std::path::absolute(&path).map_err(|error| Error::io("find", &path, error))?;
            match crate::store::read_text(&path)? {
                Some(text) if !managed.files.contains(&path) => {
                    managed.absorb(path, &text, workspace, &mut services)?
                }
                None if is_needed => {
                    let problem = format!("the managed policy {} does not exist", path.display());
                    return Err(Error::usage(problem).hint("Check WEIR_MANAGED_POLICY."));
                }
                _ => {}
            }
        }
        Ok((managed, services))
    }

    /// Whether the user may switch airgap so.
    pub fn check_airgap(&self, on: bool) -> Result<()> {
        if self.airgap && !on {
            Err(Error::usage("the managed policy keeps airgap on"))
        } else {
            Ok(())
        }
    }

    fn absorb(
        &mut self,
        path: PathBuf,
        text: &str,
        workspace: &Path,
        services: &mut Services,
    ) -> Result<()> {
        let vars = Vars::load(path.parent().unwrap_or(&path), workspace)?.into();
        let (tree, findings) = (super::parse(&path, text)?, Findings::default());
        findings.root(&tree).reject_empty_values();
        let mut top = findings.root(&tree).table();
        let (mut policy, mut mcp) = (Table::of(top.take("policy")), Table::of(top.take("mcp")));
        services.absorb(&path, top.take("services"), &mut policy, &vars);
        services.reviews_all |= mcp.read("review", review_mode) == Some(ReviewMode::All);
        self.ceiling =
            self.ceiling.into_iter().chain(policy.read("auto_approve", Field::parse)).min();
        self.airgap |= policy.read("airgap", Field::flag) == Some(true);
        self.denials.extend(policy.list::<String>("deny"));
        self.denials.extend(
            policy.list::<HostPattern>("deny_hosts").iter().map(|host| format!("host {host}")),
        );
        for table in [policy, mcp, top] {
            table.finish();
        }
        findings.into_warnings(&path)?;
        self.files.push(path);
        Ok(())
    }
}
