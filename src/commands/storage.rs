//! `weir gc`, and the sizes that `weir doctor` shows.

use crate::{
    engine::Setup,
    error::{Error, Result},
    render::{Report, Tone},
    text,
    workspace::storage::{PruneExtent, StorageInventory, StorageSizes, prune},
};

/// Deletes old checkpoints and private layers, and reports the space that is freed and still used.
pub fn collect_garbage(setup: &Setup, extent: PruneExtent) -> Result<Report> {
    let (before, after) = prune(&setup.dirs, setup.config.storage.budget, extent)
        .map_err(|error| Error::io("prune", &setup.dirs.state, error))?;
    let nothing = "Nothing is expired or over the budget. \
                   `weir gc --all` removes all checkpoints and private layers.";
    let freed = match before.total().saturating_sub(after.total()) {
        0 if extent == PruneExtent::ToBudget => nothing.into(),
        bytes => format!("Freed {}.", text::size(bytes)),
    };
    Ok(Report::good(freed).then(table(setup, after)))
}

/// Reports how much space each part of the state folder uses.
pub(super) fn sizes(setup: &Setup) -> Report {
    table(setup, StorageInventory::measure(&setup.dirs).sizes())
}

fn table(setup: &Setup, sizes: StorageSizes) -> Report {
    let [used, budget] = [sizes.total(), setup.config.storage.budget].map(text::size);
    let heading = format!("{} uses {used} of a budget of {budget}:", setup.dirs.state.display());
    let rows = [
        ("checkpoints", sizes.checkpoints, "`weir gc` prunes them"),
        ("private layers", sizes.layers, "`weir gc` prunes those not in use"),
        ("sessions", sizes.sessions, "only `weir sessions delete` removes them"),
        ("ledger, logs and rules", sizes.others, ""),
    ];
    Report::plain(heading).table(rows.into_iter().map(|(what, size, how)| {
        let size = text::size(size);
        [(Tone::Plain, format!("  {what}")), (Tone::Strong, size), (Tone::Faint, how.into())]
    }))
}
