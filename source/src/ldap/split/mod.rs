//! Makes a search that meets a server's limit again in parts, and proves that the parts cover
//! everything.
//!
//! The proof has two halves. A part is only ever replaced by parts whose filters leave nothing out
//! between them. But a server that cannot evaluate a filter matches nothing, either way round, and
//! still reports success. So each entry that a stopped search has shown must also turn up in a part
//! that ran to its end. If one does not, the next method is tried.

mod parts;

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use self::parts::{Method, Part, Sample};
use super::errors::{self, FILTER_REFUSALS};
use super::schema::Class;
use super::session::{Each, SearchResult, Session};
use super::{Result, filter};
use crate::net::ldap::{Query, Record};

/// Bounds the load on a server that stops every search. At 500 entries for each, it is enough for a
/// million users.
const MAX_PARTS: usize = 20_000;

/// As [`Session::search`], but in parts if the whole meets a limit and `split_searches` is on.
pub(crate) async fn search(
    session: &mut Session<'_>,
    class: Class,
    query: Query<'_>,
    each: Each<'_>,
) -> Result<SearchResult> {
    let directory = session.directory;
    if !directory.config.split_searches {
        return session.search(query, each).await;
    }
    let mut whole = SearchResult::default();
    for method in Method::all(&directory.schema, class) {
        let mut attempt = Attempt {
            method,
            cuts: BTreeSet::new(),
            witnesses: HashSet::default(),
            covered: HashSet::default(),
        };
        let sample;
        (whole, sample) = attempt.search(session, query, each).await?;
        if !whole.met_a_limit() {
            return Ok(whole);
        }
        let remembered = session.remote.learnt.lock().cuts.get(&class).cloned();
        attempt.cuts = remembered.unwrap_or_default();
        if let Some(result) = attempt.search_parts(session, query, &sample, each).await? {
            let mut learnt = session.remote.learnt.lock();
            learnt.cuts.insert(class, attempt.cuts);
            return Ok(result);
        }
    }
    let mut failure = errors::stopped(query.base, session.remote, &whole);
    failure.message +=
        "; split_searches found no parts that fit the limit and are shown to cover everything";
    Err(failure)
}

/// One method's way through a search.
struct Attempt<'a> {
    method: Method<'a>,
    /// The ids at which ranges end.
    cuts: BTreeSet<u32>,
    /// The entries that stopped searches have shown.
    witnesses: HashSet<u64>,
    /// The entries of the parts that ran to their end.
    covered: HashSet<u64>,
}

impl Attempt<'_> {
    /// Searches part after part. `None` if this method cannot finish, or leaves an entry out.
    async fn search_parts(
        &mut self,
        session: &mut Session<'_>,
        whole: Query<'_>,
        sample: &Sample,
        each: Each<'_>,
    ) -> Result<Option<SearchResult>> {
        let Some(mut waiting) = self.method.divide(&Part::Whole, sample, &mut self.cuts) else {
            return Ok(None);
        };
        let mut all = SearchResult::default();
        for _ in 0..MAX_PARTS {
            let Some(part) = waiting.pop() else {
                return Ok(self.witnesses.is_subset(&self.covered).then_some(all));
            };
            let filter = &filter::and(whole.filter, &self.method.filter(&part));
            let query = Query { filter, ..whole };
            session.restart_deadline();
            let (mut result, sample) = self.search(session, query, each).await?;
            if result.is_complete() {
                all.count += result.count;
                all.referrals.append(&mut result.referrals);
            } else if result.met_a_limit() {
                match self.method.divide(&part, &sample, &mut self.cuts) {
                    Some(smaller) => waiting.extend(smaller),
                    None => return Ok(None),
                }
            } else if FILTER_REFUSALS.contains(&result.outcome.code) {
                return Ok(None);
            } else {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// Makes one search, and notes its entries for the proof.
    async fn search(
        &mut self,
        session: &mut Session<'_>,
        query: Query<'_>,
        each: Each<'_>,
    ) -> Result<(SearchResult, Sample)> {
        let mut sample = Sample::default();
        let mut shown = Vec::new();
        let mut note = |record: Record| {
            if self.method.must_cover(&record) {
                shown.push(FixedState::default().hash_one(&record.dn));
            }
            self.method.add_to_sample(&record, &mut sample);
            each(record)
        };
        let result = session.search(query, &mut note).await?;
        if result.is_complete() {
            self.covered.extend(shown);
        } else {
            self.witnesses.extend(shown);
        }
        Ok((result, sample))
    }
}
