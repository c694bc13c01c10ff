//! Searches each base of a class, and the places that it refers to on the configured servers.

use std::collections::{BTreeSet, VecDeque};
use std::{mem, ptr};

use foldhash::HashSet;
use nsswarm_core::Failure;
use nsswarm_core::entries::EntryKind;
use nsswarm_core::text::printable;

use super::mapping::{self, EntryKey};
use super::referrals::Referral;
use super::schema::Class;
use super::session::{Each, SearchResult, Session};
use super::strays::Strays;
use super::{Remote, Result, dn, errors, filter, split};
use crate::net::ldap::{Query, Record, Scope, code};

/// The most places that one base may lead to.
const MAX_PLACES: usize = 1000;
/// Further referrals that are not followed are only counted.
const MAX_WARNINGS: usize = 10;

/// An entry, and where it was found.
pub(crate) struct Found<'a> {
    pub record: Record,
    /// The configured base, in normal form.
    pub base: &'a [u8],
    /// The index of that base in its list.
    pub rank: u32,
    /// Whether it came from another server, through a referral.
    pub is_referred: bool,
}

type EachFound<'a> = &'a mut (dyn FnMut(Found) -> Result<()> + Send);

/// One place to search.
struct Target<'a> {
    remote: &'a Remote,
    base: String,
    scope: Scope,
}

impl<'a> Session<'a> {
    pub(crate) fn bases(&self, class: Class) -> Vec<String> {
        match &self.directory.schema.search(class).bases[..] {
            _ if class == Class::Override => Vec::from_iter(self.view.clone()),
            [] => vec![self.base.clone()],
            bases => bases.to_vec(),
        }
    }

    /// Hands over the entries that meet the filter of `class` and `condition`, a filter or nothing.
    /// It passes over strays and those that are in `seen`, and adds the others to that.
    pub(crate) async fn search_class(
        &mut self,
        class: Class,
        condition: &str,
        attributes: &[&str],
        seen: &mut HashSet<EntryKey>,
        mut each: impl FnMut(EntryKey, Found) -> Result<()> + Send,
    ) -> Result<()> {
        let schema = &self.directory.schema;
        let filter = filter::and(&schema.search(class).filter, condition);
        let strays = Strays::of(self, class).await?;
        let mut see = |found: Found| {
            let key = mapping::key(schema, class, &found.record);
            if !strays.include(&found)? && seen.insert(key) {
                each(key, found)?;
            }
            errors::within_limit(seen.len() * size_of::<EntryKey>(), "the directory")
        };
        self.search_bases(class, &filter, attributes, &mut see)
            .await
    }

    /// Hands over all that meets `filter` under the bases of `class`, base after base, or fails.
    pub(crate) async fn search_bases(
        &mut self,
        class: Class,
        filter: &str,
        attributes: &[&str],
        each: EachFound<'_>,
    ) -> Result<()> {
        let scope = self.directory.schema.search(class).scope;
        let bases = self.bases(class);
        let mut absences = Vec::new();
        for (rank, base) in (0..).zip(&bases) {
            let query = Query {
                base,
                scope,
                filter,
                attributes,
            };
            absences.extend(self.search_base(class, query, rank, each).await?);
        }
        if absences.len() == bases.len() && self.needs_a_base(class) {
            return Err(absences.remove(0));
        }
        let table = class.table();
        for absence in absences {
            self.warn(format!("[source.{table}] takes a base as empty: {absence}"));
        }
        Ok(())
    }

    /// A base that is absent counts as empty, as it does for sssd and nslcd. But a node with no
    /// users, or one that loses all its groups at once, has the wrong base or a broken server.
    fn needs_a_base(&self, class: Class) -> bool {
        match class {
            Class::User => true,
            Class::Group => self.known.of_kind(EntryKind::Group).next().is_some(),
            _ => false,
        }
    }

    /// Searches one base and all that it refers to. If the base is absent, this returns why.
    async fn search_base(
        &mut self,
        class: Class,
        query: Query<'_>,
        rank: u32,
        each: EachFound<'_>,
    ) -> Result<Option<Failure>> {
        self.restart_deadline();
        let normal_base = dn::normal(query.base.as_bytes());
        let mut waiting = VecDeque::from([Target {
            remote: self.remote,
            base: query.base.to_owned(),
            scope: query.scope,
        }]);
        let mut visited = BTreeSet::new();
        let mut absences = Vec::new();
        let mut has_answered = false;
        while let Some(place) = waiting.pop_front() {
            let server = place.remote.endpoint.label();
            if !visited.insert((server, dn::normal(place.base.as_bytes()))) {
                continue;
            }
            if visited.len() > MAX_PLACES {
                return Err(Failure::rejected(format!(
                    "the referrals under {} lead to more than {MAX_PLACES} places; search a narrower base",
                    query.base
                )));
            }
            self.was_referred |= visited.len() > 1;
            let is_referred = !ptr::eq(place.remote, self.remote);
            let mut hand_over = |record| {
                each(Found {
                    record,
                    base: &normal_base,
                    rank,
                    is_referred,
                })
            };
            let result = self
                .search_place(class, &place, query, &mut hand_over)
                .await?;
            let failure = || errors::search(&printable(&place.base), self.remote, &result);
            match result.outcome.code {
                code::SUCCESS => {
                    has_answered = true;
                    for urls in &result.referrals {
                        waiting.extend(self.follow(urls, &place).await);
                    }
                }
                code::REFERRAL => match self.resolve(&result.outcome.referrals, &place).await {
                    Some(referred) => waiting.push_back(referred),
                    None => absences.push(failure()),
                },
                code::NO_SUCH_OBJECT => absences.push(failure()),
                _ => {
                    let failure = failure();
                    self.refusal = Some(result.outcome);
                    return Err(failure);
                }
            }
        }
        if !has_answered {
            let circle = format!(
                "the referrals for {} go in a circle; see the servers' configuration",
                query.base
            );
            return Ok(Some(absences.pop().unwrap_or(Failure::rejected(circle))));
        }
        for absence in absences {
            self.warn(format!("a referral leads nowhere: {absence}"));
        }
        Ok(None)
    }

    async fn search_place(
        &mut self,
        class: Class,
        place: &Target<'a>,
        query: Query<'_>,
        each: Each<'_>,
    ) -> Result<SearchResult> {
        let query = Query {
            base: &place.base,
            scope: place.scope,
            ..query
        };
        if ptr::eq(place.remote, self.remote) {
            return split::search(self, class, query, each).await;
        }
        let blame = |mut failure: Failure| {
            failure.message = format!("it refers to {}: {failure}", place.remote.endpoint.label());
            failure
        };
        let other = Session::open(self.directory, place.remote, self.known).await;
        let mut other = other.map_err(blame)?;
        other.expects_few = self.expects_few;
        mem::swap(&mut other.deadline, &mut self.deadline);
        let result = split::search(&mut other, class, query, each).await;
        mem::swap(&mut other.deadline, &mut self.deadline);
        let result = result.map_err(blame)?;
        other.connection.close().await;
        Ok(result)
    }

    /// The place that a referral among a search's entries leads to. One that is not followed is
    /// noted.
    async fn follow(&mut self, urls: &[String], from: &Target<'a>) -> Option<Target<'a>> {
        let url = urls.first().map_or("", String::as_str);
        if !Referral::parse(url).is_some_and(|referral| referral.is_to_an_ad_partition()) {
            if let Some(mut place) = self.resolve(urls, from).await {
                // One level below the base, a referral stands for a single entry.
                if place.scope == Scope::OneLevel {
                    place.scope = Scope::Base;
                }
                return Some(place);
            }
            self.warn(format!(
                "the referral to {:.200} is not followed, so accounts behind it are missing; list that server in \
                 servers, or search bases that do not hold the referral",
                printable(url)
            ));
        }
        self.unfollowed.insert(url.to_owned());
        None
    }

    /// Where a referral leads, if one of its URLs names a configured server. That server is then
    /// reached as it is configured, so a referral can neither drop TLS nor get the credentials sent
    /// elsewhere.
    async fn resolve(&mut self, urls: &[String], from: &Target<'a>) -> Option<Target<'a>> {
        for referral in urls.iter().filter_map(|url| Referral::parse(url)) {
            if let Some(remote) = referral.remote(self.directory, from.remote).await {
                return Some(Target {
                    remote,
                    base: referral.base.unwrap_or_else(|| from.base.clone()),
                    scope: from.scope,
                });
            }
        }
        None
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.insert(warning);
        }
    }
}
