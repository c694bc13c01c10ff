//! Finds changes in Active Directory, by asking each second how many updates the controller has
//! made.
//!
//! Its change notifications are no quicker on Samba, and cost a Windows controller more.

use std::time::Duration;

use nsswarm_core::Detection;
use nsswarm_core::text::printable;

use super::{Advice, Subscription};
use crate::ldap::Result;
use crate::net::deadline::{Deadline, Limits};
use crate::net::ldap::{Connection, Control, Query, Reply, Scope, code};

const PERIOD: Duration = Duration::from_secs(1);
const COUNT: &str = "highestCommittedUSN";
/// The most updates that a search names one by one.
const MAX_NAMED_UPDATES: u64 = 100;

pub(super) async fn listen(
    connection: &mut Connection,
    subscription: &mut Subscription<'_>,
) -> Result<Advice> {
    let mut seen_up_to = None;
    let mut hidden_before = None;
    loop {
        let root = connection.read("", &[COUNT]).await?;
        let Some(count) = root.and_then(|root| root.number::<u64>(COUNT)) else {
            return Ok(format!("let the client read {COUNT} in the root DSE"));
        };
        if seen_up_to != Some(count) {
            let hidden = hidden_deletions(connection, subscription.tops).await?;
            if seen_up_to.is_none() || hidden != hidden_before {
                describe(subscription, hidden.as_deref());
            }
            if let Some(earlier) = seen_up_to {
                note_matching(connection, &updated_between(earlier, count), subscription).await?;
                subscription.may_have_missed |= hidden.is_some() || hidden_before.is_some();
            } else {
                subscription.begin(connection);
            }
            seen_up_to = Some(count);
            hidden_before = hidden;
        }
        subscription.reconcile_if_due()?;
        tokio::time::sleep(PERIOD).await;
    }
}

/// The filter for the entries that changed while the controller's count went from `earlier` to
/// `now`.
///
/// Samba's default store has an index for single numbers, but reads the whole domain for a range.
/// So a few updates are named one by one. An entry that has changed again since then has a later
/// number, which the next round asks for.
pub(super) fn updated_between(earlier: u64, now: u64) -> String {
    let first = earlier.saturating_add(1);
    if !(1..=MAX_NAMED_UPDATES).contains(&now.saturating_sub(earlier)) {
        return format!("(uSNChanged>={first})");
    }
    let named = (first..=now).map(|number| format!("(uSNChanged={number})"));
    format!("(|{})", String::from_iter(named))
}

/// Notes each entry that matches `filter`, deleted ones too.
pub(super) async fn note_matching(
    connection: &mut Connection,
    filter: &str,
    subscription: &mut Subscription<'_>,
) -> Result<()> {
    let attributes = subscription.attributes();
    let controls = [Control::show_deleted()];
    for top in subscription.tops {
        let query = Query {
            base: top,
            scope: Scope::Subtree,
            filter,
            attributes: &attributes,
        };
        let note = |reply| match reply {
            Reply::Entry(record) => subscription.note(&record),
            _ => Ok(()),
        };
        let mut deadline = Deadline::start("a search", Limits::SEARCH);
        let outcome = connection
            .search(query, &controls, &mut deadline, note)
            .await?;
        // Windows stops at 1,000 entries.
        if outcome.code != code::SUCCESS {
            subscription.note_unnamed();
        }
    }
    Ok(())
}

/// The container of deleted entries, if the client may not read it. As installed, only
/// administrators may.
async fn hidden_deletions(connection: &mut Connection, tops: &[String]) -> Result<Option<String>> {
    for top in tops {
        let container = format!("CN=Deleted Objects,{top}");
        let query = Query::entry(&container, &["objectGUID"]);
        let (_, found) = connection.probe(query, &[Control::show_deleted()]).await?;
        if found.is_none_or(|record| record.value("objectGUID").is_none()) {
            return Ok(Some(container));
        }
    }
    Ok(None)
}

/// Tells the engine how changes are found. `hidden` comes from [`hidden_deletions`].
fn describe(subscription: &Subscription, hidden: Option<&str>) {
    let means = "asking for the controller's USN each second";
    let Some(container) = hidden else {
        return subscription.notifier.describe_means(means);
    };
    let interval = humantime::format_duration(subscription.directory.interval);
    let reader = subscription.remote.endpoint.reader();
    let who = reader.unwrap_or("the client");
    let advice = format!("let {who} list and read {container} (the rights LC and RP)");
    subscription.notifier.describe(Detection {
        changes: means.into(),
        deletions: format!("a listing every {interval}"),
        advice: Some(printable(advice)),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_updates_are_named_one_by_one_and_others_are_a_range() {
        assert_eq!(updated_between(70, 71), "(|(uSNChanged=71))");
        assert_eq!(updated_between(70, 72), "(|(uSNChanged=71)(uSNChanged=72))");
        assert_eq!(updated_between(70, 170).matches("uSNChanged=").count(), 100);
        assert_eq!(updated_between(70, 171), "(uSNChanged>=71)");
        assert_eq!(updated_between(0, u64::MAX), "(uSNChanged>=1)");
        // A count that went back gives no empty filter.
        assert_eq!(updated_between(70, 60), "(uSNChanged>=71)");
    }
}
