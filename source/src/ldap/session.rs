//! A connection to one server, and a search on it: page after page, and range after range.

use std::collections::BTreeSet;

use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::MAX_FETCH_BYTES;

use super::errors::{self, code};
use super::ranges;
use super::remote::{Directory, Paging, Remote};
use crate::net::deadline::{Deadline, Limits};
use crate::net::ldap::{Connection, Control, LdapResult, Query, Record, Reply, page_cookie};

/// Tried in turn until the server accepts one; after the last comes a search with no paging.
const PAGE_SIZES: [u32; 5] = [1000, 500, 100, 10, 1];
const MAX_REFERRALS: usize = 10_000;

/// Takes each entry of a search. It may get an entry twice, since a search that stops may be made
/// again in another way.
pub(crate) type Each<'a> = &'a mut (dyn FnMut(Record) -> Result<(), Failure> + Send);

/// How a search ended.
#[derive(Default)]
pub(crate) struct SearchResult {
    /// The server's answer to the last request.
    pub outcome: LdapResult,
    /// How many entries had arrived.
    pub count: usize,
    /// The referrals among the entries. Each is a list of URLs that lead to the same entries.
    pub referrals: BTreeSet<Vec<String>>,
    /// Whether the server lost its place among the pages.
    lost_its_place: bool,
}

impl SearchResult {
    pub(crate) fn is_complete(&self) -> bool {
        self.outcome.code == code::SUCCESS && !self.lost_its_place
    }

    /// Whether the server stopped at a limit on the number of entries that it sends or examines.
    pub(crate) fn met_a_limit(&self) -> bool {
        matches!(self.outcome.code, code::SIZE_LIMIT | code::ADMIN_LIMIT)
    }

    /// Whether the server refused outright, in one of the ways in which servers refuse a page.
    fn may_dislike_the_page(&self) -> bool {
        let codes = [
            code::ADMIN_LIMIT,
            code::UNAVAILABLE_EXTENSION,
            code::UNWILLING,
        ];
        self.count == 0 && !self.lost_its_place && codes.contains(&self.outcome.code)
    }
}

pub(crate) struct Session<'a> {
    pub directory: &'a Directory,
    pub remote: &'a Remote,
    pub connection: Connection,
    /// The deadline of the search under way. Its pages, ranges, retries and referrals all count
    /// against it, so whoever begins a new search calls [`Session::restart_deadline`].
    pub deadline: Deadline,
    /// Set where few entries are expected. A search is then first made without paging, because
    /// OpenLDAP finds the dynamic groups of a member only in that way.
    pub expects_few: bool,
    /// What an admin should know of the searches so far.
    pub warnings: BTreeSet<String>,
}

impl<'a> Session<'a> {
    pub(crate) async fn open(
        directory: &'a Directory,
        remote: &'a Remote,
    ) -> Result<Self, Failure> {
        Ok(Self {
            directory,
            remote,
            connection: remote.endpoint.open().await?,
            deadline: Deadline::start("a search", Limits::SEARCH),
            expects_few: false,
            warnings: BTreeSet::new(),
        })
    }

    pub(crate) fn restart_deadline(&mut self) {
        self.deadline = Deadline::start("a search", Limits::SEARCH);
    }

    /// How messages name the client.
    pub(crate) fn reader(&self) -> Option<&str> {
        self.remote.endpoint.reader()
    }

    /// The source's base. The server is asked for it once, if the configuration has none.
    pub(crate) async fn base(&mut self) -> Result<String, Failure> {
        let mut base = self.remote.learnt.lock().base.clone();
        if base.is_empty() {
            base = self.connection.default_base().await?;
            self.remote.learnt.lock().base.clone_from(&base);
        }
        Ok(base)
    }

    /// Makes one search, by pages if the server can do that. A refusal by the server is an
    /// [`SearchResult`] like any other.
    pub(crate) async fn search(
        &mut self,
        query: Query<'_>,
        each: Each<'_>,
    ) -> Result<SearchResult, Failure> {
        let paging = self.remote.learnt.lock().paging;
        let is_off = paging == Paging::Off || !self.directory.paging;
        if is_off || self.expects_few {
            let result = self.run(query, None, each).await?;
            if is_off || !result.met_a_limit() {
                return Ok(result);
            }
        }
        let result = match paging {
            Paging::Size(size) => self.run(query, Some(size), each).await?,
            _ => self.try_page_sizes(query, each).await?,
        };
        if result.lost_its_place {
            return self.give_up_paging(query, &result, each).await;
        }
        Ok(result)
    }

    async fn try_page_sizes(
        &mut self,
        query: Query<'_>,
        each: Each<'_>,
    ) -> Result<SearchResult, Failure> {
        for size in PAGE_SIZES {
            let result = self.run(query, Some(size), each).await?;
            if !result.may_dislike_the_page() {
                self.remember(Paging::Size(size), &result);
                return Ok(result);
            }
        }
        let result = self.run(query, None, each).await?;
        self.remember(Paging::Off, &result);
        Ok(result)
    }

    /// Keeps a way of paging for later searches, if the server has gone along with it.
    fn remember(&self, paging: Paging, result: &SearchResult) {
        if result.is_complete() || result.count > 0 {
            self.remote.learnt.lock().paging = paging;
        }
    }

    /// A proxy that shares its connections among clients mixes up their pages. One search for
    /// everything still works.
    async fn give_up_paging(
        &mut self,
        query: Query<'_>,
        paged: &SearchResult,
        each: Each<'_>,
    ) -> Result<SearchResult, Failure> {
        let unpaged = self.run(query, None, each).await?;
        let can_be_split = self.directory.split_searches && unpaged.met_a_limit();
        let cause = format!(
            "the server stopped paging halfway ({})",
            paged.outcome.said()
        );
        if !unpaged.is_complete() && !can_be_split {
            let then = errors::search(query.base, self.reader(), &unpaged);
            return Err(Failure::busy(format!("{cause}, and without paging {then}")));
        }
        self.remote.learnt.lock().paging = Paging::Off;
        self.warnings.insert(format!(
            "{cause}, so the search was made again without paging; if it is a proxy, set paging = false in [source]"
        ));
        Ok(unpaged)
    }

    async fn run(
        &mut self,
        query: Query<'_>,
        page_size: Option<u32>,
        each: Each<'_>,
    ) -> Result<SearchResult, Failure> {
        let mut arrivals = Arrivals::default();
        let mut cookie = Vec::new();
        self.deadline.forget_entries();
        loop {
            let count_before = arrivals.result.count;
            let is_first_page = cookie.is_empty();
            let controls = Vec::from_iter(page_size.map(|size| Control::page(size, &cookie)));
            let take = |reply| arrivals.take(reply, query.base, each);
            let outcome = self
                .connection
                .search(query, &controls, &mut self.deadline, take)
                .await?;
            let result = &mut arrivals.result;
            result.outcome = outcome;
            if result.outcome.code != code::SUCCESS {
                result.lost_its_place =
                    !is_first_page && errors::may_reject_a_cookie(&result.outcome);
                return Ok(arrivals.result);
            }
            match page_cookie(&result.outcome)? {
                Some(next) if next.is_empty() => break,
                Some(next) => cookie = next,
                None if is_first_page => break,
                None => {
                    result.lost_its_place = true;
                    return Ok(arrivals.result);
                }
            }
            if result.count == count_before {
                self.deadline.add_useless("empty pages")?;
            }
        }
        for record in arrivals.ranged {
            each(ranges::complete(self, record).await?)?;
        }
        Ok(arrivals.result)
    }
}

/// What one search has brought so far.
#[derive(Default)]
struct Arrivals {
    result: SearchResult,
    /// Entries with an attribute that came in part. Some servers forget their place among the pages
    /// at any other search, so the rest of it waits for the end.
    ranged: Vec<Record>,
    /// The bytes kept in `ranged` and in the referrals.
    kept_size: usize,
}

impl Arrivals {
    fn take(&mut self, reply: Reply, base: &str, each: Each<'_>) -> Result<(), Failure> {
        match reply {
            Reply::Entry(record) => {
                self.result.count += 1;
                if !record.has_range() {
                    return each(record);
                }
                self.kept_size += record.size();
                self.ranged.push(record);
            }
            Reply::Referral(urls) => {
                self.kept_size += urls.iter().map(String::len).sum::<usize>();
                self.result.referrals.insert(urls);
                if self.result.referrals.len() > MAX_REFERRALS {
                    return Err(Failure::rejected(format!(
                        "the server sends more than {MAX_REFERRALS} referrals under {base}; search a narrower base"
                    )));
                }
            }
            _ => {}
        }
        errors::within_limit(self.kept_size, MAX_FETCH_BYTES, base)
    }
}
