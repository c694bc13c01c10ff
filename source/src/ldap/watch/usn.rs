//! Finds changes in Active Directory, by asking each second how many updates the controller has
//! made.
//!
//! Its change notifications are no quicker on Samba, and cost a Windows controller more.

use std::time::Duration;

use nsswarm_core::detection::Detection;
use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::Refusal;
use super::subscription::Subscription;
use crate::ldap::errors::code;
use crate::ldap::session::Session;
use crate::net::deadline::{Deadline, Limits};
use crate::net::ldap::{Connection, Control, Query, Reply, Scope};

const PERIOD: Duration = Duration::from_secs(1);
const COUNT: &str = "highestCommittedUSN";
/// The most updates that a search names one by one.
const MAX_NAMED_UPDATES: u64 = 100;

pub(crate) async fn listen(
    session: &mut Session<'_>,
    tops: &[String],
    mut subscription: Subscription<'_>,
) -> Result<Refusal, Failure> {
    let mut seen_up_to = None;
    let mut hidden_before = None;
    loop {
        let connection = &mut session.connection;
        let root = connection.read("", &[COUNT]).await?;
        let Some(count) = root.and_then(|root| root.number::<u64>(COUNT)) else {
            let advice = format!("let the client read {COUNT} in the root DSE");
            return Ok(Refusal { advice });
        };
        if seen_up_to != Some(count) {
            let hidden = hidden_deletions(connection, tops).await?;
            if seen_up_to.is_none() || hidden != hidden_before {
                subscription
                    .notifier
                    .describe(detection(session, hidden.as_deref()));
            }
            match seen_up_to {
                None => subscription.begin(),
                Some(earlier) => {
                    let filter = updated_between(earlier, count);
                    note_matching(&mut session.connection, tops, &filter, &mut subscription)
                        .await?;
                    if hidden.is_some() || hidden_before.is_some() {
                        subscription.suspect_deletion();
                    }
                }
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
fn updated_between(earlier: u64, now: u64) -> String {
    let first = earlier.saturating_add(1);
    if !(1..=MAX_NAMED_UPDATES).contains(&now.saturating_sub(earlier)) {
        return format!("(uSNChanged>={first})");
    }
    let named: String = (first..=now)
        .map(|number| format!("(uSNChanged={number})"))
        .collect();
    format!("(|{named})")
}

/// Notes each entry that matches `filter`, deleted ones too.
async fn note_matching(
    connection: &mut Connection,
    tops: &[String],
    filter: &str,
    subscription: &mut Subscription<'_>,
) -> Result<(), Failure> {
    let attributes = subscription.attributes();
    for top in tops {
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
            .search(query, &[Control::show_deleted()], &mut deadline, note)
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
async fn hidden_deletions(
    connection: &mut Connection,
    tops: &[String],
) -> Result<Option<String>, Failure> {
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

fn detection(session: &Session, hidden: Option<&str>) -> Detection {
    let means = "asking for the controller's USN each second";
    let mut detection = Detection {
        changes: means.into(),
        deletions: means.into(),
        advice: None,
    };
    if let Some(container) = hidden {
        let interval = humantime::format_duration(session.directory.interval);
        let who = session.reader().unwrap_or("the client");
        detection.deletions = format!("a listing every {interval}");
        detection.advice = Some(printable(format!(
            "let {who} list and read {container} (the rights LC and RP)"
        )));
    }
    detection
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_updates_are_named_one_by_one() {
        assert_eq!(updated_between(70, 71), "(|(uSNChanged=71))");
        assert_eq!(updated_between(70, 72), "(|(uSNChanged=71)(uSNChanged=72))");
        assert_eq!(updated_between(70, 170).matches("uSNChanged=").count(), 100);
    }

    #[test]
    fn many_updates_are_asked_for_as_a_range() {
        assert_eq!(updated_between(70, 171), "(uSNChanged>=71)");
        assert_eq!(updated_between(0, u64::MAX), "(uSNChanged>=1)");
    }

    #[test]
    fn count_that_went_back_gives_no_empty_filter() {
        assert_eq!(updated_between(70, 60), "(uSNChanged>=71)");
    }
}
