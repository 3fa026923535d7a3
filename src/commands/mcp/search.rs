//! Makes a search server from the catalog serve `web_search` when it is added.

use crate::{
    config::{self, Config},
    import::{self, ServerDraft},
    render::{Report, Tone},
};

/// Writes the key `search` for a server that has just been added, if the catalog has one for it and
/// the user has no web search yet.
pub(super) fn offer_web_search(config: &Config, draft: &ServerDraft) -> Report {
    let url = draft.entry.get(&["url"]);
    let known = import::catalog()
        .into_iter()
        .find(|known| url.is_some() && known.entry.get(&["url"]) == url);
    let Some(search) = known.and_then(|known| known.search) else { return Report::default() };
    for server in &config.servers {
        if server.contracts.iter().any(|contract| contract.kind.is_web_search()) {
            return Report::plain(format!("web_search still goes to {}.", server.name));
        }
    }
    match config::save_search(&config.source.path, &draft.name, &search) {
        Ok(()) => Report::plain("The model now has web_search, which this server serves."),
        Err(error) => Report::of(Tone::Warn, format!("It does not serve web_search yet: {error}")),
    }
}
