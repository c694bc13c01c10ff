//! Searches each base of a class, and the places that it refers to on the configured servers.

use std::collections::{BTreeSet, VecDeque};
use std::{mem, ptr};

use nsswarm_core::entries::{Entries, EntryKind};
use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::errors::{self, code};
use super::referral::Referral;
use super::remote::Remote;
use super::schema::Class;
use super::session::{Each, SearchResult, Session};
use super::{dn, split};
use crate::net::ldap::{LdapResult, Query, Record, Scope};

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

pub(crate) type EachFound<'a> = &'a mut (dyn FnMut(Found) -> Result<(), Failure> + Send);

/// One place to search.
struct Target<'a> {
    remote: &'a Remote,
    base: String,
    scope: Scope,
}

pub(crate) struct Bases<'a> {
    pub session: Session<'a>,
    /// The source's base.
    pub base: String,
    known: &'a Entries,
    /// The first URL of each referral that was not followed.
    pub unfollowed: BTreeSet<String>,
    /// The server's answer, once it has refused a search.
    pub refusal: Option<LdapResult>,
}

impl<'a> Bases<'a> {
    pub(crate) async fn new(mut session: Session<'a>, known: &'a Entries) -> Result<Self, Failure> {
        Ok(Self {
            base: session.base().await?,
            session,
            known,
            unfollowed: BTreeSet::new(),
            refusal: None,
        })
    }

    pub(crate) fn of(&self, class: Class) -> Vec<String> {
        let bases = &self.session.directory.schema.search(class).bases;
        if bases.is_empty() {
            vec![self.base.clone()]
        } else {
            bases.clone()
        }
    }

    /// Hands over all entries of `class` that meet `filter`, base after base, or fails.
    pub(crate) async fn search(
        &mut self,
        class: Class,
        filter: &str,
        attributes: &[&str],
        each: EachFound<'_>,
    ) -> Result<(), Failure> {
        let scope = self.session.directory.schema.search(class).scope;
        let bases = self.of(class);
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
        for absence in absences {
            self.warn(format!(
                "[source.{}] takes a base as empty: {absence}",
                class.table()
            ));
        }
        Ok(())
    }

    /// A base that is absent counts as empty, as it does for sssd and nslcd. But a node with no
    /// users, or one that loses all its groups at once, has the wrong base or a broken server.
    fn needs_a_base(&self, class: Class) -> bool {
        match class {
            Class::User => true,
            Class::Group => self.known.of_kind(EntryKind::Group).next().is_some(),
            Class::Netgroup | Class::Automount => false,
        }
    }

    /// Searches one base and all that it refers to. If the base is absent, this returns why.
    async fn search_base(
        &mut self,
        class: Class,
        query: Query<'_>,
        rank: u32,
        each: EachFound<'_>,
    ) -> Result<Option<Failure>, Failure> {
        self.session.restart_deadline();
        let normal_base = dn::normal(query.base.as_bytes());
        let mut waiting = VecDeque::from([Target {
            remote: self.session.remote,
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
            let is_referred = !ptr::eq(place.remote, self.session.remote);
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
            let failure =
                || errors::search(&printable(&place.base), self.session.reader(), &result);
            match result.outcome.code {
                code::SUCCESS => {
                    has_answered = true;
                    waiting.extend(self.follow_all(&place, &result));
                }
                code::REFERRAL => {
                    let referred = self.resolve(&result.outcome.referrals, &place, place.scope);
                    match referred {
                        Some(referred) => waiting.push_back(referred),
                        None => absences.push(failure()),
                    }
                }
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
    ) -> Result<SearchResult, Failure> {
        let query = Query {
            base: &place.base,
            scope: place.scope,
            ..query
        };
        if ptr::eq(place.remote, self.session.remote) {
            return split::search(&mut self.session, class, query, each).await;
        }
        let blame = |mut failure: Failure| {
            failure.message = format!("it refers to {}: {failure}", place.remote.endpoint.label());
            failure
        };
        let mut other = Session::open(self.session.directory, place.remote)
            .await
            .map_err(blame)?;
        other.expects_few = self.session.expects_few;
        mem::swap(&mut other.deadline, &mut self.session.deadline);
        let result = split::search(&mut other, class, query, each).await;
        mem::swap(&mut other.deadline, &mut self.session.deadline);
        let result = result.map_err(blame)?;
        other.connection.close().await;
        Ok(result)
    }

    /// The places that the referrals among a search's entries lead to. Those that are not followed
    /// are noted.
    fn follow_all(&mut self, from: &Target<'a>, result: &SearchResult) -> Vec<Target<'a>> {
        // One level below the base, a referral stands for a single entry.
        let scope = if from.scope == Scope::Subtree {
            Scope::Subtree
        } else {
            Scope::Base
        };
        let mut places = Vec::new();
        for urls in &result.referrals {
            let url = urls.first().map_or("", String::as_str);
            if Referral::parse(url).is_some_and(|referral| referral.is_to_an_ad_partition()) {
                self.unfollowed.insert(url.to_owned());
            } else if let Some(place) = self.resolve(urls, from, scope) {
                places.push(place);
            } else {
                self.unfollowed.insert(url.to_owned());
                self.warn(format!(
                    "the referral to {:.200} is not followed, so accounts behind it are missing; list that server in \
                     servers, or search bases that do not hold the referral",
                    printable(url)
                ));
            }
        }
        places
    }

    /// Where a referral leads, if one of its URLs names a configured server. That server is then
    /// reached as it is configured, so a referral can neither drop TLS nor get the credentials sent
    /// elsewhere.
    fn resolve(&self, urls: &[String], from: &Target<'a>, scope: Scope) -> Option<Target<'a>> {
        let remotes = &self.session.directory.remotes;
        for referral in urls.iter().filter_map(|url| Referral::parse(url)) {
            let is_named = |remote: &&Remote| match &referral.host {
                Some(host) => remote.endpoint.is_at(host, referral.port),
                None => true,
            };
            if let Some(remote) = [from.remote].into_iter().chain(remotes).find(is_named) {
                let base = referral.base.unwrap_or_else(|| from.base.clone());
                return Some(Target {
                    remote,
                    base,
                    scope,
                });
            }
        }
        None
    }

    fn warn(&mut self, warning: String) {
        if self.session.warnings.len() < MAX_WARNINGS {
            self.session.warnings.insert(warning);
        }
    }
}
