//! A connection to one server, and a search on it: page after page, and range after range.

use std::collections::BTreeSet;
use std::time::Instant;

use nsswarm_core::Failure;
use nsswarm_core::entries::Entries;
use nsswarm_core::text::printable;

use super::errors::{self, COOKIE_REFUSALS, PAGE_REFUSALS};
use super::large_groups::LargeGroups;
use super::notifications::Backlog;
use super::{Directory, Remote, Result};
use crate::net::deadline::{Deadline, Limits};
use crate::net::ldap::{
    Connection, Control, LdapResult, Query, Range, Record, Reply, code, page_cookie,
};

/// Tried in turn until the server accepts one; after the last comes a search with no paging.
const PAGE_SIZES: [u32; 5] = [1000, 500, 100, 10, 1];
/// OpenLDAP finds its candidates anew for each page, and refuses outright a size that it does not
/// allow. So it is offered a larger one first.
pub(crate) const OPENLDAP_PAGE_SIZES: [u32; 6] = [5000, 1000, 500, 100, 10, 1];
const MAX_REFERRALS: usize = 10_000;
/// Kanidm refuses a longer list of attributes than this with the result "other". It is then asked
/// for all attributes, the operational ones included (RFC 3673).
const SHORT_LIST: usize = 15;
const ALL_ATTRIBUTES: [&str; 2] = ["*", "+"];

/// Takes each entry of a search. It may get an entry twice, since a search that stops may be made
/// again in another way.
pub(crate) type Each<'a> = &'a mut (dyn FnMut(Record) -> Result<()> + Send);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Paging {
    #[default]
    Untried,
    /// The server has accepted pages of this size.
    Size(u32),
    /// It refuses pages, or loses its place among them.
    Off,
}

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
}

pub(crate) struct Session<'a> {
    pub directory: &'a Directory,
    pub remote: &'a Remote,
    /// The entries that the node has so far.
    pub known: &'a Entries,
    pub connection: Connection,
    /// The source's base. A session that only follows a referral has none.
    pub base: String,
    /// The DN of the host's ID view, once `views::choose` has found one.
    pub view: Option<String>,
    /// The deadline of the search under way. Its pages, ranges, retries and referrals all count
    /// against it, so whoever begins a new search calls [`Session::restart_deadline`].
    pub deadline: Deadline,
    /// The limits of the next deadline.
    pub limits: Limits,
    /// The sizes to try, if the server has accepted none yet.
    pub page_sizes: &'static [u32],
    /// Set where few entries are expected. A search is then first made without paging, because
    /// OpenLDAP finds the dynamic groups of a member only in that way.
    pub expects_few: bool,
    /// What an admin should know of the searches so far.
    pub warnings: BTreeSet<String>,
    /// The first URL of each referral that was not followed.
    pub unfollowed: BTreeSet<String>,
    /// Whether a search has gone on through a referral.
    pub was_referred: bool,
    /// The server's answer, once it has refused the search of a base.
    pub refusal: Option<LdapResult>,
}

impl<'a> Session<'a> {
    pub(crate) async fn open(
        directory: &'a Directory,
        remote: &'a Remote,
        known: &'a Entries,
    ) -> Result<Self> {
        Ok(Self {
            directory,
            remote,
            known,
            connection: remote.endpoint.open().await?,
            base: String::new(),
            view: None,
            deadline: Deadline::start("a search", Limits::SEARCH),
            limits: Limits::SEARCH,
            page_sizes: &PAGE_SIZES,
            expects_few: false,
            warnings: BTreeSet::new(),
            unfollowed: BTreeSet::new(),
            was_referred: false,
            refusal: None,
        })
    }

    /// The change notifications that this session's request is to look into.
    pub(crate) fn backlog(&self) -> Backlog {
        let mut notifications = self.remote.notifications.lock();
        notifications.backlog(self.connection.server(), Instant::now())
    }

    /// The large groups that the node has as this server last gave them.
    pub(crate) fn large_groups(&self) -> LargeGroups {
        let mut groups = self.remote.learnt.lock().large_groups.held_in(self.known);
        groups.forget_notified(&self.remote.notifications.lock());
        groups
    }

    pub(crate) fn restart_deadline(&mut self) {
        self.deadline = Deadline::start("a search", self.limits);
    }

    /// Makes one search. A refusal by the server is a [`SearchResult`] like any other.
    pub(crate) async fn search(
        &mut self,
        query: Query<'_>,
        each: Each<'_>,
    ) -> Result<SearchResult> {
        if query.attributes.len() <= SHORT_LIST {
            return self.search_by_pages(query, each).await;
        }
        if !self.remote.learnt.lock().limits_attributes {
            let result = self.search_by_pages(query, each).await?;
            if result.outcome.code != code::OTHER || result.count > 0 {
                return Ok(result);
            }
        }
        let attributes = &ALL_ATTRIBUTES;
        let result = self
            .search_by_pages(
                Query {
                    attributes,
                    ..query
                },
                each,
            )
            .await?;
        if result.is_complete() {
            self.remote.learnt.lock().limits_attributes = true;
        }
        Ok(result)
    }

    /// Uses pages only if the server can do that.
    async fn search_by_pages(&mut self, query: Query<'_>, each: Each<'_>) -> Result<SearchResult> {
        let paging = self.remote.learnt.lock().paging;
        let is_off = paging == Paging::Off || !self.directory.config.paging;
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
        if !result.lost_its_place {
            return Ok(result);
        }

        // A proxy that shares its connections among clients mixes up their pages. One search for
        // everything still works.
        let unpaged = self.run(query, None, each).await?;
        let can_be_split = self.directory.config.split_searches && unpaged.met_a_limit();
        let said = result.outcome.said();
        let cause = format!("the server stopped paging halfway ({said})");
        if !unpaged.is_complete() && !can_be_split {
            let then = errors::search(query.base, self.remote, &unpaged);
            return Err(Failure::busy(format!("{cause}, and without paging {then}")));
        }
        self.remote.learnt.lock().paging = Paging::Off;
        self.warnings.insert(format!(
            "{cause}, so the search was made again without paging; if it is a proxy, set paging = false in [source]"
        ));
        Ok(unpaged)
    }

    /// Searches with smaller and smaller pages. The way of paging that the server goes along with
    /// is kept for later searches.
    async fn try_page_sizes(&mut self, query: Query<'_>, each: Each<'_>) -> Result<SearchResult> {
        let mut sizes = self.page_sizes.iter().copied();
        loop {
            let size = sizes.next();
            let result = self.run(query, size, each).await?;
            let is_refused_outright = result.count == 0 && !result.lost_its_place;
            if size.is_some() && is_refused_outright && PAGE_REFUSALS.contains(&result.outcome.code)
            {
                continue;
            }
            if result.is_complete() || result.count > 0 {
                self.remote.learnt.lock().paging = size.map_or(Paging::Off, Paging::Size);
            }
            return Ok(result);
        }
    }

    async fn run(
        &mut self,
        query: Query<'_>,
        page_size: Option<u32>,
        each: Each<'_>,
    ) -> Result<SearchResult> {
        let mut result = SearchResult::default();
        // Entries with an attribute that came in part. Some servers forget their place among the
        // pages at any other search, so the rest of it waits for the end.
        let mut ranged = Vec::new();
        // The bytes kept in `ranged` and in the referrals.
        let mut kept_size = 0;
        let mut cookie = Vec::new();
        self.deadline.forget_entries();
        loop {
            let count_before = result.count;
            let is_first_page = cookie.is_empty();
            let controls = Vec::from_iter(page_size.map(|size| Control::page(size, &cookie)));
            let take = |reply| {
                match reply {
                    Reply::Entry(record) => {
                        result.count += 1;
                        if !record.has_range() {
                            return each(record);
                        }
                        kept_size += record.size();
                        ranged.push(record);
                    }
                    Reply::Referral(urls) => {
                        kept_size += urls.iter().map(String::len).sum::<usize>();
                        result.referrals.insert(urls);
                    }
                    _ => {}
                }
                if result.referrals.len() > MAX_REFERRALS {
                    return Err(Failure::rejected(format!(
                        "the server sends more than {MAX_REFERRALS} referrals under {}; search a narrower base",
                        query.base
                    )));
                }
                errors::within_limit(kept_size, query.base)
            };
            let (connection, deadline) = (&mut self.connection, &mut self.deadline);
            result.outcome = connection.search(query, &controls, deadline, take).await?;
            if result.outcome.code != code::SUCCESS {
                result.lost_its_place =
                    !is_first_page && COOKIE_REFUSALS.contains(&result.outcome.code);
                return Ok(result);
            }
            match page_cookie(&result.outcome)? {
                Some(next) if next.is_empty() => break,
                Some(next) => cookie = next,
                None if is_first_page => break,
                None => {
                    result.lost_its_place = true;
                    return Ok(result);
                }
            }
            if result.count == count_before {
                self.deadline.add_useless("empty pages")?;
            }
        }
        for mut record in ranged {
            while let Some(range) = record.take_range() {
                self.complete(&mut record, range).await?;
            }
            each(record)?;
        }
        Ok(result)
    }

    /// Asks for the rest of an attribute that came in part. Active Directory sends very many values
    /// in that way.
    async fn complete(&mut self, record: &mut Record, mut range: Range) -> Result<()> {
        const CURE: &str = "if the entry was not being edited, see the server's log";
        let dn = String::from_utf8_lossy(&record.dn).into_owned();
        let attribute = range.attribute.clone();
        let lost = |first| {
            let (attribute, dn) = (printable(&attribute), printable(&dn));
            format!("the range of {attribute} from value {first} on did not arrive for {dn}")
        };
        let mut first = 0;
        while range.first == first && range.attribute == attribute {
            match range.last {
                None => return Ok(()),
                Some(last) if (first..u64::MAX).contains(&last) => first = last + 1,
                Some(_) => break,
            }
            let rest = [&*format!("{attribute};range={first}-*")];
            let query = Query::entry(&dn, &rest);
            let deadline = &mut self.deadline;
            deadline.forget_entries();
            let (outcome, found) = self.connection.search_one(query, &[], deadline).await?;
            if outcome.code != code::SUCCESS {
                let mut failure = errors::refusal(&printable(&dn), self.remote, &outcome);
                failure.message = format!("{}: {failure}", lost(first));
                return Err(failure);
            }
            let Some(mut part) = found else { break };
            match part.take_range() {
                Some(next) if next.last.is_none() || part.size() > 0 => range = next,
                _ => break,
            }
            record.append(part)?;
        }
        Err(Failure::busy(format!("{}; {CURE}", lost(first))))
    }
}
