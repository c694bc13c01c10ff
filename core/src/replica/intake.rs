//! Takes the source's answers in.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use nsswarm_proto::snapshot::{MAX_PAYLOAD, TooLarge};

use super::changes::{Changed, Changes};
use super::holding::Extent;
use super::order::{Reading, Trust};
use super::{Content, Doubt, Replica, harmless};
use crate::account_key::AccountKey;
use crate::entries::{Entries, EntryKind, ServerId};
use crate::failure::Failure;
use crate::fetched::{Fetched, Update};
use crate::question::{Answer, Asking, Question, Serial, Verdict, Verdicts};
use crate::saved::{Basis, Hold};
use crate::tables::{self, Built};

/// An answer with some of the directory in it, or none.
struct Partial {
    asking: Asking,
    reading: Reading,
    sync_cookie: Option<String>,
}

impl Replica {
    /// Takes answers in the order in which they came. Partial ones that follow each other share one build.
    pub fn take(&mut self, answers: Vec<Answer<Update>>, now: Instant) -> Verdicts {
        if let Some(hold) = &mut self.state.hold {
            hold.held_for += now - self.last_tick;
        }
        self.last_tick = now;
        let oldest_open = answers.last().map(|answer| answer.oldest_open);

        let mut verdicts = Verdicts::new();
        let mut partials = Vec::new();
        for Answer {
            asking,
            newest_asked,
            result,
            ..
        } in answers
        {
            let serial = asking.serial;
            match result {
                Ok(_) if serial < self.last_whole => verdicts.push((serial, Ok(Verdict::Updated))),
                Ok(Update::None) => {
                    partials.push(self.partial(asking, newest_asked, Fetched::default()))
                }
                Ok(Update::Some(fetched)) => {
                    partials.push(self.partial(asking, newest_asked, fetched))
                }
                Ok(Update::All(fetched)) => {
                    self.take_partials(std::mem::take(&mut partials), &mut verdicts);
                    let verdict = self.take_whole(&asking, newest_asked, fetched);
                    if verdict.is_err() {
                        self.doubt = Some(Doubt::FetchFailed);
                    }
                    verdicts.push((serial, verdict));
                }
                Err(failure) => {
                    if asking.question == Question::Fetch {
                        self.doubt = Some(Doubt::FetchFailed);
                    }
                    verdicts.push((serial, Err(failure)));
                }
            }
        }
        self.take_partials(partials, &mut verdicts);
        if let Some(oldest_open) = oldest_open {
            self.order.forget_before(oldest_open);
        }
        verdicts
    }

    fn partial(&self, asking: Asking, newest_asked: Serial, mut fetched: Fetched) -> Partial {
        let sync_cookie = fetched.sync_cookie.take();
        let reading = self.reading(&asking, newest_asked, fetched);
        Partial {
            asking,
            reading,
            sync_cookie,
        }
    }

    fn reading(&self, asking: &Asking, newest_asked: Serial, fetched: Fetched) -> Reading {
        let is_forced_fetch = asking.is_forced && asking.question == Question::Fetch;
        let trust = if is_forced_fetch || fetched.restored || self.state.baseline.is_none() {
            Trust::All
        } else if asking.is_forced {
            Trust::Users
        } else {
            Trust::None
        };
        let server = ServerId::of(&fetched.server);
        Reading {
            entries: fetched.entries.completed(&fetched.hashes, Some(server)),
            deleted: fetched.deleted,
            is_whole: false,
            server,
            trust,
            serial: asking.serial,
            newest_asked,
            time: asking.time,
        }
    }

    fn take_partials(&mut self, partials: Vec<Partial>, verdicts: &mut Verdicts) {
        if partials.is_empty() {
            return;
        }
        let verdict = self.take_changes(&partials);
        for partial in partials {
            if verdict.is_ok() {
                self.advance(partial.sync_cookie);
                if partial.asking.question == Question::Check {
                    self.confirm(partial.asking.time);
                }
            }
            verdicts.push((partial.asking.serial, verdict.clone()));
        }
    }

    /// Applies all the changes of `partials`, or those that lose nothing if the guard objects.
    fn take_changes(&mut self, partials: &[Partial]) -> Result<Verdict, Failure> {
        let Content::Live { basis, .. } = &self.content else {
            return Err(Failure::rejected(
                "there has been no full fetch to add to; run `nsswarm refresh`",
            ));
        };
        let mut changed = Changed::from(&basis.entries);
        // What an admin asked about one user needs no guard: that the user is gone, or with --force, what they now are.
        let mut ordered = Changed::from(&basis.entries);
        let mut behind = 0;
        for Partial {
            asking, reading, ..
        } in partials
        {
            if reading.entries.is_empty() && reading.deleted.is_empty() {
                continue;
            }
            let held = changed.entries.clone();
            let cautious = self.with_limits_kept(asking, reading, &held);
            let changes = self
                .order
                .changes(&held, cautious.as_ref().unwrap_or(reading));
            changed.apply(&changes);
            if let Question::Find(key) = &asking.question {
                ordered.apply(&about_user(&changes, key, asking.is_forced));
            }
            behind += changes.behind;
        }

        let next = self.build(&changed)?;
        let objection = if changed.has_substance() {
            self.objection(&next.edition, changed.looks_hidden, Extent::Part)
        } else {
            None
        };
        let Some(hold) = objection else {
            self.commit(changed, next);
            return Ok(self.verdict_on_lag(behind, Verdict::Updated));
        };
        self.take_despite(hold, &changed, ordered)
    }

    /// While the source may be hiding expiry dates or locks, an edit of a user shows none, and must not lift them.
    fn with_limits_kept(
        &self,
        asking: &Asking,
        reading: &Reading,
        held: &Entries,
    ) -> Option<Reading> {
        let hold = self.state.hold.as_ref()?;
        if !hold.may_hide_details || asking.is_forced {
            return None;
        }
        Some(Reading {
            entries: harmless::with_limits_kept(&reading.entries, held),
            deleted: reading.deleted.clone(),
            ..*reading
        })
    }

    /// The guard objects to `changed`. This takes the part of it that was `ordered`, and then what loses nothing.
    fn take_despite(
        &mut self,
        hold: Hold,
        changed: &Changed,
        ordered: Changed,
    ) -> Result<Verdict, Failure> {
        let next = self.build(&ordered)?;
        let is_all = ordered.removed.len() == changed.removed.len()
            && ordered.put.len() == changed.put.len();
        let gains = harmless::without_losses(changed, hold.is_mass_change);
        let exempt = ordered.put.clone();
        self.commit(ordered, next);
        if is_all {
            return Ok(Verdict::Updated);
        }
        self.take_gains(&gains, &exempt)?;
        self.hold(hold, Extent::Part);
        Ok(Verdict::Refused)
    }

    /// Puts the entries of `gains`, but for those that have a copy in `exempt`, if the guard lets it.
    fn take_gains(&mut self, gains: &Entries, exempt: &Entries) -> Result<(), Failure> {
        let Content::Live { basis, .. } = &self.content else {
            return Ok(());
        };
        let put = gains
            .packed()
            .filter(|gain| !exempt.packed().any(|entry| entry.key() == gain.key()));
        let mut changed = Changed::from(&basis.entries);
        changed.apply(&Changes {
            put: put.collect(),
            ..Changes::default()
        });
        let next = self.build(&changed)?;
        if self.objection(&next.edition, false, Extent::Part).is_none() {
            self.commit(changed, next);
        }
        Ok(())
    }

    fn take_whole(
        &mut self,
        asking: &Asking,
        newest_asked: Serial,
        mut fetched: Fetched,
    ) -> Result<Verdict, Failure> {
        let sync_cookie = fetched.sync_cookie.take();
        self.state.warnings = std::mem::take(&mut fetched.warnings);
        self.state.referrals = fetched.referrals;
        let reading = Reading {
            is_whole: true,
            ..self.reading(asking, newest_asked, fetched)
        };

        let mut behind = 0;
        let (changed, next) = match &self.content {
            Content::Live { basis, .. } => {
                let changes = self.order.changes(&basis.entries, &reading);
                behind = changes.behind;
                let mut changed = Changed::from(&basis.entries);
                changed.apply(&changes);
                let next = if self.rules_for(basis.logins).logins {
                    self.build(&changed)?
                } else {
                    self.build_anew(&changed.entries)?
                };
                (changed, next)
            }
            Content::Waiting { basis, .. } => {
                let mut changed = Changed::from(&reading.entries);
                if let Some(basis) = basis {
                    let changes = self.order.changes(&basis.entries, &reading);
                    behind = changes.behind;
                    changed = Changed::from(&basis.entries);
                    changed.apply(&changes);
                }
                changed.looks_hidden = true;
                let next = self.build_anew(&changed.entries)?;
                (changed, next)
            }
        };

        let is_forced = asking.is_forced && asking.question == Question::Fetch;
        if !self.has_lapsed(next.edition.counts)
            && !is_forced
            && let Some(hold) = self.objection(&next.edition, changed.looks_hidden, Extent::Whole)
        {
            drop((changed, next));
            self.hold(hold, Extent::Whole);
            self.take_news(asking, reading, sync_cookie)?;
            return Ok(Verdict::Refused);
        }

        self.note_whole(&next.edition, asking);
        self.state.baseline = Some(next.edition.counts);
        self.state.hold = None;
        self.state.fetched = Some(asking.time);
        self.state.signed = None;
        self.last_whole = asking.serial;
        self.doubt = None;
        let basis = Basis {
            sync_cookie: sync_cookie.unwrap_or_default(),
            logins: self.login_facts,
            ..Basis::default()
        };
        self.content = Content::Live {
            basis,
            built: next.clone(),
        };
        self.commit(changed, next);
        let verdict = self.verdict_on_lag(behind, Verdict::Whole);
        self.confirm(asking.time);
        Ok(verdict)
    }

    /// A refused fetch changes nothing. But NIS and files can only give everything, and the node must not be wedged.
    /// So what differs from the refused fetch before it counts as an update, and a miss gets the account that it asked for.
    fn take_news(
        &mut self,
        asking: &Asking,
        whole: Reading,
        sync_cookie: Option<String>,
    ) -> Result<(), Failure> {
        let Content::Live { basis, .. } = &mut self.content else {
            return Ok(());
        };
        let before = std::mem::replace(
            &mut basis.refused,
            Arc::new(harmless::digests(&whole.entries)),
        );
        let asked_for = match &asking.question {
            Question::Find(key) => Some(key),
            _ => None,
        };
        let entries = harmless::news(&whole.entries, &basis.entries, &before, asked_for);
        let reading = Reading {
            entries,
            is_whole: false,
            ..whole
        };
        // After a full fetch the sync cookie stays, so that the next check still finds the edits that came with it.
        if asking.question == Question::Check {
            self.advance(sync_cookie);
        }
        self.take_changes(&[Partial {
            asking: asking.clone(),
            reading,
            sync_cookie: None,
        }])?;
        Ok(())
    }

    /// The edition that `changed`, which began from the entries held, would give.
    fn build(&self, changed: &Changed) -> Result<Built, Failure> {
        let Content::Live { basis, built } = &self.content else {
            return self.build_anew(&changed.entries);
        };
        if !changed.has_substance() {
            return Ok(built.clone());
        }
        let rules = self.rules_for(basis.logins);
        tables::update(
            built,
            &changed.entries,
            &changed.removed,
            &changed.put,
            &rules,
            self.allocate,
        )
        .map_err(too_large)
    }

    fn build_anew(&self, entries: &Entries) -> Result<Built, Failure> {
        tables::build(entries, &self.rules, self.allocate).map_err(too_large)
    }

    fn commit(&mut self, changed: Changed, next: Built) {
        self.deletions += changed.deleted().count() as u64;
        self.note_alterations(&next.edition);
        if let Content::Live { basis, built } = &mut self.content {
            basis.entries = changed.entries;
            *built = next;
        }
    }

    fn advance(&mut self, sync_cookie: Option<String>) {
        if let (Content::Live { basis, .. }, Some(sync_cookie)) = (&mut self.content, sync_cookie) {
            basis.sync_cookie = sync_cookie;
        }
    }

    /// Notes that the data was current at `time`, unless it may hold an account that was deleted before then.
    fn confirm(&mut self, time: SystemTime) {
        let Some(fetched) = self.state.fetched else {
            return;
        };
        if self.state.hold.is_some() || self.doubt.is_some() {
            return;
        }
        let deletions_overdue = fetched + self.limits.full_interval;
        self.state.checked = Some(if self.checks_see_deletions {
            time
        } else {
            time.min(deletions_overdue)
        });
    }

    fn verdict_on_lag(&mut self, behind: usize, otherwise: Verdict) -> Verdict {
        if behind == 0 {
            return otherwise;
        }
        self.doubt = Some(Doubt::ServerBehind(format!(
            "the server is behind what this node has seen, so the newer state of {behind} entries stays; check its \
             replication, or if it is right, run `nsswarm refresh --force`"
        )));
        Verdict::Refused
    }
}

/// The deletions of users among `changes`, and with `is_forced` the put of the user `key` too.
fn about_user<'a>(changes: &Changes<'a>, key: &AccountKey, is_forced: bool) -> Changes<'a> {
    let mut about_user = Changes::default();
    let deleted = changes
        .deleted
        .iter()
        .filter(|entry| entry.kind() == EntryKind::User);
    about_user.deleted.extend(deleted);
    if is_forced {
        about_user
            .put
            .extend(changes.put.iter().filter(|&&entry| key.names(entry)));
    }
    about_user
}

fn too_large(_: TooLarge) -> Failure {
    Failure::rejected(format!(
        "the snapshot would be over the limit of {} MiB; fetch less, or lower nesting",
        MAX_PAYLOAD >> 20
    ))
}
