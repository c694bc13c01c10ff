//! What the daemon can add to `nsswarm explain`.

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::config::{Config, SITE_FOLDER};
use nsswarm_core::entries::EntryKind;
use nsswarm_core::tables::{self, Rules};
use nsswarm_core::{AccountKey, Edition, Merge, Provenance, SourceId};

use crate::feeds::Feed;
use crate::node::View;

/// How long the source may take to say why it gives no such entry.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn explain(
    key: AccountKey,
    view: Arc<View>,
    config: Arc<Config>,
    directories: Vec<Arc<Feed>>,
) -> Provenance {
    let rules = Rules::of(&config);
    let (Some(merge), Some(edition)) = (view.merge.clone(), view.latest.clone()) else {
        return Provenance::default();
    };
    let is_served = edition.snapshot.has(&key);
    let wanted = key.clone();
    let traced = tokio::task::spawn_blocking(move || {
        let mut provenance = tables::trace(&wanted, &merge, &edition, &rules);
        if !is_served {
            provenance.absence =
                why_id_is_left_out(&wanted, &merge, &edition).or(provenance.absence);
        }
        provenance
    });
    let mut provenance = traced.await.unwrap_or_default();
    if !is_served && provenance.absence.is_none() {
        let mut causes = Vec::new();
        for (id, feed) in SourceId::all().zip(directories) {
            let cause = match view.source(id).is_served {
                true => ask_source(&feed, &key, view.holds(id)).await,
                false => "it is not served yet; `nsswarm status` says why".into(),
            };
            causes.push(config.about(id, &cause));
        }
        if causes.is_empty() {
            causes.push(format!("no file in {SITE_FOLDER} has it"));
        }
        provenance.absence = Some(causes.join("; "));
    }
    provenance
}

/// For a name that is a number: why the entries with that uid or gid are not served.
fn why_id_is_left_out(key: &AccountKey, merge: &Merge, edition: &Edition) -> Option<String> {
    let (kind, name) = match key {
        AccountKey::User(name) => (EntryKind::User, name),
        AccountKey::Group(name) => (EntryKind::Group, name),
        AccountKey::Uid(_) | AccountKey::Gid(_) => return None,
    };
    let id = str::from_utf8(name).ok()?.parse().ok()?;
    let mut causes = Vec::new();
    for origin in merge.origins_with_id(kind, id) {
        let report = edition.skipped.iter().find(|it| it.entry == origin);
        let reason = report.map_or("`nsswarm explain` of its name says why", |it| &it.reason);
        causes.push(format!("{origin} has this id, and is left out: {reason}"));
    }
    (!causes.is_empty()).then(|| causes.join("; "))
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
    if let (Some(merge), Some(edition)) = (&view.merge, &view.latest) {
        by_rule =
            tables::why_not_served(name, merge.entries(), &edition.skipped, &Rules::of(config));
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
