//! `weir gc`, and the sizes that `weir doctor` shows.

use crate::{
    engine::Setup,
    error::{Error, Result},
    render::{Report, Tone},
    text,
    workspace::storage::{Extent, Inventory, Sizes, prune},
};

pub fn collect_garbage(setup: &Setup, extent: Extent) -> Result<Report> {
    let (before, after) = prune(&setup.dirs, setup.config.storage.budget, extent)
        .map_err(|error| Error::io("prune", &setup.dirs.state, error))?;
    let freed = match before.total().saturating_sub(after.total()) {
        0 if extent == Extent::ToBudget => {
            "Nothing is expired or over the budget. `weir gc --all` removes all checkpoints and caches.".into()
        }
        bytes => format!("Freed {}.", text::size(bytes)),
    };
    Ok(Report::of(Tone::Good, freed).then(table(setup, after)))
}

pub(super) fn sizes(setup: &Setup) -> Report {
    table(setup, Inventory::take(&setup.dirs).sizes())
}

fn table(setup: &Setup, sizes: Sizes) -> Report {
    let heading = format!(
        "{} holds {}, of a budget of {}:",
        setup.dirs.state.display(),
        text::size(sizes.total()),
        text::size(setup.config.storage.budget)
    );
    let rows = [
        ("checkpoints", sizes.checkpoints, "`weir gc` prunes them"),
        ("sandbox caches", sizes.layers, "`weir gc` prunes those not in use"),
        ("sessions", sizes.sessions, "only `weir sessions delete` removes them"),
        ("ledger, logs and rules", sizes.others, ""),
    ];
    Report::of(Tone::Plain, heading).table(rows.into_iter().map(|(what, size, how)| {
        [
            (Tone::Plain, format!("  {what}")),
            (Tone::Strong, text::size(size)),
            (Tone::Faint, how.to_owned()),
        ]
    }))
}
