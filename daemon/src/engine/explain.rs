//! What the daemon can add to `nsswarm explain`.

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::config::Config;
use nsswarm_core::tables::{self, Rules};
use nsswarm_core::{AccountKey, Provenance};

use crate::feeds::Feed;
use crate::node::View;

/// How long the source may take to say why it gives no such entry.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn explain(
    key: AccountKey,
    view: Arc<View>,
    rules: Rules,
    feed: Arc<Feed>,
) -> Provenance {
    let (Some(entries), Some(edition)) = (view.entries.clone(), view.latest.clone()) else {
        return Provenance::default();
    };
    let is_served = edition.snapshot.has(&key);
    let wanted = key.clone();
    let traced =
        tokio::task::spawn_blocking(move || tables::trace(&wanted, &entries, &edition, &rules));
    let mut provenance = traced.await.unwrap_or_default();
    if !is_served && provenance.absence.is_none() {
        provenance.absence = Some(ask_source(&feed, &key, view.is_holding()).await);
    }
    provenance
}

/// An entry that the search's filter passes over never reaches the node, so only the source can
/// tell of it.
async fn ask_source(feed: &Feed, key: &AccountKey, is_holding: bool) -> String {
    const UNSEEN: &str = "the last fetch brought no such entry";
    let Some(place) = feed.in_use() else {
        return format!("{UNSEEN}, and no server has answered since the start");
    };
    match tokio::time::timeout(PATIENCE, feed.why_absent(place, key)).await {
        Ok(Ok(Some(cause))) => cause,
        Ok(Ok(None)) if is_holding => {
            "it is absent from the data, and the guard holds changes back; see `nsswarm status`"
                .into()
        }
        Ok(Ok(None)) => "it is absent: the source has no such entry".into(),
        Ok(Err(failure)) => format!("{UNSEEN}, and the source cannot be asked why: {failure}"),
        Err(_) => format!("{UNSEEN}, and the source does not answer"),
    }
}

/// Why `refresh --user` has not left the user served.
pub(super) fn why_not_refreshed(
    name: &[u8],
    was_served: bool,
    view: &View,
    config: &Config,
) -> String {
    let bundle = view.state.bundle.as_ref();
    if view.state.pin.is_some() || bundle.is_some_and(|bundle| bundle.info.pinned.is_some()) {
        return match was_served {
            true => {
                "the source has no such user, who cannot log in; the pinned edition keeps the name"
                    .into()
            }
            false => "the pinned edition has no such user; changes wait for `nsswarm unpin`".into(),
        };
    }
    let mut by_rule = None;
    if let (Some(entries), Some(edition)) = (&view.entries, &view.latest) {
        by_rule = tables::why_not_served(name, entries, &edition.skipped, &Rules::of(config));
    }
    match (by_rule, was_served) {
        (Some(cause), true) => format!("the user is removed: {cause}"),
        (Some(cause), false) => cause,
        (None, true) => "the user is removed, since the source has no such user any more".into(),
        (None, false) => {
            "the source has no such user; check the name, and the filters if there are any".into()
        }
    }
}
