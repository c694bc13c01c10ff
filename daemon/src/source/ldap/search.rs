//! Searches that deliver everything or fail: page after page, and range after range.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ldap3::asn1::parse_tag;
use ldap3::controls::{Control, ControlType, PagedResults};
use ldap3::{LdapResult, Scope};

use super::connection::Connection;
use super::errors::{self, ADMIN_LIMIT, UNAVAILABLE_EXTENSION, UNWILLING};
use super::record::Record;
use crate::source::net::{QUICK_STEP, SLOW_STEP};
use crate::source::{Failure, MAX_ENTRY_BYTES, MAX_FETCH_BYTES};
use crate::text::printable;

/// Tried in turn until the server accepts one; after the last comes a search with no paging.
const PAGE_SIZES: [i32; 5] = [1000, 500, 100, 10, 1];
/// Active Directory sends an empty page when it runs out of time, but not this many in a row.
const MAX_EMPTY_PAGES: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub base: &'a str,
    pub scope: Scope,
    pub filter: &'a str,
    pub attributes: &'a [&'a str],
}

/// A filter that tests an attribute for a value, whatever bytes that holds.
pub fn equals(attribute: &str, value: &[u8]) -> String {
    let mut filter = format!("({attribute}=");
    for &byte in value {
        if byte.is_ascii_alphanumeric() || b"-_.,=@$".contains(&byte) {
            filter.push(byte.into());
        } else {
            let _ = write!(filter, "\\{byte:02x}");
        }
    }
    filter + ")"
}

impl Connection<'_> {
    /// Hands each entry to `each`, and returns the number of referrals.
    pub async fn search(
        &mut self,
        query: Query<'_>,
        mut each: impl FnMut(Record) -> Result<(), Failure> + Send,
    ) -> Result<u64, Failure> {
        let mut paging = self.endpoint.paging.load(Ordering::Relaxed);
        let (mut cookie, mut count, mut referrals, mut empty_pages) = (Vec::new(), 0, 0, 0);
        // Some servers forget their place among the pages at any other search, so further ranges wait for the end.
        let (mut ranged, mut ranged_size) = (Vec::new(), 0);
        loop {
            let (before, is_first) = (count, cookie.is_empty());
            let page = PAGE_SIZES.get(paging).map(|&size| PagedResults { size, cookie });
            let sort = |record: Record| {
                count += 1;
                if !record.has_range() {
                    return each(record);
                }
                ranged_size += record.size();
                ranged.push(record);
                within_limit(ranged_size, MAX_FETCH_BYTES, query.base)
            };
            let (result, met) = self.request(query, page, SLOW_STEP, sort).await?;
            let dislikes_page = matches!(result.rc, ADMIN_LIMIT | UNAVAILABLE_EXTENSION | UNWILLING);
            if dislikes_page && is_first && count == 0 && paging < PAGE_SIZES.len() {
                (paging, cookie) = (paging + 1, Vec::new());
                continue;
            }
            if result.rc != 0 {
                self.endpoint.paging.store(0, Ordering::Relaxed);
                return Err(errors::search(query.base, self.endpoint.bind_dn(), count, &result));
            }
            referrals += met;
            cookie = match next_cookie(&result)? {
                Some(cookie) => cookie,
                None if is_first => Vec::new(),
                None => return Err(Failure::rejected("the server stopped paging halfway; see its log")),
            };
            if cookie.is_empty() {
                break;
            }
            empty_pages = if count == before { empty_pages + 1 } else { 0 };
            if empty_pages > MAX_EMPTY_PAGES {
                return Err(Failure::rejected("the server sends empty pages without end; see its log"));
            }
        }
        self.endpoint.paging.store(paging, Ordering::Relaxed);
        for record in ranged {
            each(self.complete(record).await?)?;
        }
        Ok(referrals)
    }

    /// One entry that says something of the server, or `None` if the server will not show it.
    pub async fn read(&mut self, dn: &str, attributes: &[&str]) -> Result<Option<Record>, Failure> {
        Ok(self.read_within(QUICK_STEP, dn, attributes).await?.0)
    }

    async fn read_within(
        &mut self,
        limit: Duration,
        base: &str,
        attributes: &[&str],
    ) -> Result<(Option<Record>, LdapResult), Failure> {
        let mut found = None;
        let query = Query { base, scope: Scope::Base, filter: "(objectClass=*)", attributes };
        let keep = |record| found.replace(record).map_or(Ok(()), |_| Err(errors::malformed()));
        let (result, _) = self.request(query, None, limit, keep).await?;
        Ok((found.filter(|_| result.rc == 0), result))
    }

    /// Asks for the rest of each attribute that came in part.
    async fn complete(&mut self, mut record: Record) -> Result<Record, Failure> {
        let (dn, mut size) = (String::from_utf8_lossy(&record.dn).into_owned(), record.size());
        while let Some(mut range) = record.take_range() {
            let (attribute, mut next) = (range.attribute.clone(), 0);
            let broken = |next| {
                let (attribute, dn) = (printable(&attribute), printable(&dn));
                format!("the range of {attribute} from value {next} on did not arrive for {dn}")
            };
            let changed =
                |next| Failure::busy(broken(next) + "; if the entry was not being edited, see the server's log");
            loop {
                if range.first != next || range.attribute != attribute {
                    return Err(changed(next));
                }
                let Some(last) = range.last else { break };
                next = last.checked_add(1).filter(|&after| after > next).ok_or_else(|| changed(next))?;
                let (part, result) =
                    self.read_within(SLOW_STEP, &dn, &[&format!("{attribute};range={next}-*")]).await?;
                if result.rc != 0 {
                    let Failure { fault, message } =
                        errors::search(&printable(&dn), self.endpoint.bind_dn(), 0, &result);
                    return Err(Failure { fault, message: format!("{}: {message}", broken(next)) });
                }
                let mut part = part.ok_or_else(|| changed(next))?;
                range = part
                    .take_range()
                    .filter(|range| range.last.is_none() || part.size() > 0)
                    .ok_or_else(|| changed(next))?;
                size += part.size();
                within_limit(size, MAX_ENTRY_BYTES, &dn)?;
                record.append(part);
            }
        }
        Ok(record)
    }

    /// One request: its result, and the number of referrals among its entries.
    async fn request(
        &mut self,
        Query { base, scope, filter, attributes }: Query<'_>,
        page: Option<PagedResults>,
        limit: Duration,
        mut each: impl FnMut(Record) -> Result<(), Failure> + Send,
    ) -> Result<(LdapResult, u64), Failure> {
        let (mut ldap, heard) = (self.handle(), AtomicBool::new(false));
        if let Some(page) = page {
            ldap.with_controls(page);
        }
        let work = async {
            let transport = |error| errors::transport(&error);
            let mut stream = ldap.streaming_search(base, scope, filter, attributes).await.map_err(transport)?;
            let mut referrals = 0;
            while let Some(message) = stream.next().await.map_err(transport)? {
                heard.store(true, Ordering::Relaxed);
                if message.is_ref() {
                    referrals += 1;
                } else if !message.is_intermediate() {
                    each(Record::new(message.0)?)?;
                }
            }
            Ok((stream.finish().await, referrals))
        };
        self.step(limit, "a search", &heard, work).await
    }
}

fn within_limit(size: usize, limit: usize, dn: &str) -> Result<(), Failure> {
    if size > limit {
        return Err(Failure::rejected(format!("{} is over the limit of {} MiB; split it", printable(dn), limit >> 20)));
    }
    Ok(())
}

/// `None` if the server ignored the request to page.
fn next_cookie(result: &LdapResult) -> Result<Option<Vec<u8>>, Failure> {
    let is_paging = |control: &&Control| matches!(control.0, Some(ControlType::PagedResults));
    let Some(Control(_, control)) = result.ctrls.iter().find(is_paging) else { return Ok(None) };
    let cookie =
        || parse_tag(control.val.as_ref()?).ok()?.1.expect_constructed()?.into_iter().nth(1)?.expect_primitive();
    cookie().map(Some).ok_or_else(errors::malformed)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_cannot_alter_a_filter() {
        assert_eq!(super::equals("uid", b"*)(a\\\0\xe9"), r"(uid=\2a\29\28a\5c\00\e9)");
    }
}
