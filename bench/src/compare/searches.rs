//! The searches of the daemon's load, taken from slapd's log so that `ldapsearch` can repeat them.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use nsswarm_lab::{Daemon, Host, Site, Slapd, SlapdOptions, command};

use super::stage::config;

const LDAP_PORT: u16 = 3881;

/// A search of a subtree, with all its pages.
#[derive(Debug, Default, PartialEq)]
pub struct Search {
    base: String,
    filter: String,
    attributes: Vec<String>,
    /// The entries in its largest page.
    page_size: usize,
}

impl Search {
    /// Has a daemon load `site` from a slapd that logs. The timed loads use one that does not.
    pub fn all_of_a_load(site: &Site) -> Result<Vec<Self>> {
        let options = SlapdOptions {
            port: LDAP_PORT,
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&site.ldif(), options);
        let host = Host::node("logged-load");
        Daemon::start_on(&host, &config(&slapd.source(), "")).kill();
        let searches = parse(&slapd.log());
        ensure!(
            !searches.is_empty(),
            "slapd's log shows no search by the daemon"
        );
        Ok(searches)
    }

    pub fn ldapsearch(&self, slapd: &Slapd) -> Command {
        let paging = format!("pr={}/noprompt", self.page_size.max(1));
        let mut ldapsearch = command("ldapsearch");
        ldapsearch.args(["-x", "-LLL", "-H", &slapd.uri(), "-E", &paging]);
        ldapsearch.args(["-b", &self.base, &self.filter]);
        ldapsearch.args(&self.attributes);
        ldapsearch
    }

    fn is_page_of(&self, other: &Self) -> bool {
        self.base == other.base
            && self.filter == other.filter
            && self.attributes == other.attributes
    }
}

/// Each page is an operation of its own in the log. Reads of one entry by its DN are left out.
fn parse(log: &str) -> Vec<Search> {
    let mut open: BTreeMap<&str, Search> = BTreeMap::new();
    let mut searches: Vec<Search> = Vec::new();
    for line in log.lines() {
        let Some((_, line)) = line.split_once(" conn=") else {
            continue;
        };
        if let Some((operation, request)) = line.split_once(" SRCH base=\"") {
            if let Some(search) = parse_request(request) {
                open.insert(operation, search);
            }
        } else if let Some((operation, names)) = line.split_once(" SRCH attr=") {
            if let Some(search) = open.get_mut(operation) {
                let names = names.split_whitespace().map(String::from);
                search.attributes.extend(names);
            }
        } else if let Some((operation, result)) = line.split_once(" SEARCH RESULT ")
            && let Some(mut page) = open.remove(operation)
        {
            page.page_size = entries_in(result).unwrap_or(0);
            match searches.iter_mut().find(|search| page.is_page_of(search)) {
                Some(search) => search.page_size = search.page_size.max(page.page_size),
                None => searches.push(page),
            }
        }
    }
    searches
}

/// `request` is like `dc=org" scope=2 deref=0 filter="(a=b)"`.
fn parse_request(request: &str) -> Option<Search> {
    let (base, rest) = request.split_once("\" scope=2 ")?;
    let (_, filter) = rest.strip_suffix('"')?.split_once("filter=\"")?;
    Some(Search {
        base: base.to_owned(),
        // slapd puts a question mark before a name that its schema lacks.
        filter: filter.replace("(?", "("),
        ..Search::default()
    })
}

fn entries_in(result: &str) -> Option<usize> {
    let (_, rest) = result.split_once("nentries=")?;
    rest.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_make_one_search_and_reads_by_dn_make_none() {
        let log = r#"
            0 conn=7 op=0 SRCH base="" scope=0 deref=0 filter="(objectClass=*)"
            0 conn=7 op=0 SRCH attr=namingContexts
            0 conn=7 op=0 SEARCH RESULT tag=101 err=0 nentries=1 text=
            0 conn=7 op=1 SRCH base="dc=org" scope=2 deref=0 filter="(|(a=b)(?c=d))"
            0 conn=7 op=1 SRCH attr=uid cn
            0 conn=7 op=1 SRCH attr=entryCSN
            0 conn=7 op=1 SEARCH RESULT tag=101 err=0 nentries=1000 text=
            0 conn=7 op=2 SRCH base="dc=org" scope=2 deref=0 filter="(|(a=b)(?c=d))"
            0 conn=7 op=2 SRCH attr=uid cn entryCSN
            0 conn=7 op=2 SEARCH RESULT tag=101 err=0 nentries=5 text="#;
        let expected = Search {
            base: "dc=org".into(),
            filter: "(|(a=b)(c=d))".into(),
            attributes: vec!["uid".into(), "cn".into(), "entryCSN".into()],
            page_size: 1000,
        };
        assert_eq!(parse(log), [expected]);
    }
}
