//! Active Directory sends an attribute with very many values in parts. This asks for the rest.

use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::errors::{self, code};
use super::session::Session;
use crate::net::ldap::{Query, Range, Record};

/// The record with all values of each attribute that came in part.
pub(crate) async fn complete(
    session: &mut Session<'_>,
    mut record: Record,
) -> Result<Record, Failure> {
    let dn = String::from_utf8_lossy(&record.dn).into_owned();
    while let Some(mut range) = record.take_range() {
        let mut rest = Rest {
            dn: &dn,
            attribute: range.attribute.clone(),
            first: 0,
        };
        loop {
            if range.first != rest.first || range.attribute != rest.attribute {
                return Err(rest.did_not_fit());
            }
            let Some(last) = range.last else { break };
            if last < rest.first || last == u64::MAX {
                return Err(rest.did_not_fit());
            }
            rest.first = last + 1;
            let (part, its_range) = rest.read(session).await?;
            range = its_range;
            record.append(part)?;
        }
    }
    Ok(record)
}

/// The values of one attribute, from a given one on.
struct Rest<'a> {
    dn: &'a str,
    attribute: String,
    first: u64,
}

impl Rest<'_> {
    async fn read(&self, session: &mut Session<'_>) -> Result<(Record, Range), Failure> {
        let attribute = format!("{};range={}-*", self.attribute, self.first);
        let attributes = [attribute.as_str()];
        let query = Query::entry(self.dn, &attributes);
        let Session {
            connection,
            deadline,
            ..
        } = session;
        deadline.forget_entries();
        let (outcome, found) = connection.search_one(query, &[], deadline).await?;
        if outcome.code != code::SUCCESS {
            let mut failure = errors::refusal(&printable(self.dn), session.reader(), &outcome);
            failure.message = format!("{}: {failure}", self.did_not_arrive());
            return Err(failure);
        }
        let Some(mut part) = found else {
            return Err(self.did_not_fit());
        };
        match part.take_range() {
            Some(range) if range.last.is_none() || part.size() > 0 => Ok((part, range)),
            _ => Err(self.did_not_fit()),
        }
    }

    fn did_not_arrive(&self) -> String {
        let attribute = printable(&self.attribute);
        let dn = printable(self.dn);
        format!(
            "the range of {attribute} from value {} on did not arrive for {dn}",
            self.first
        )
    }

    fn did_not_fit(&self) -> Failure {
        Failure::busy(
            self.did_not_arrive() + "; if the entry was not being edited, see the server's log",
        )
    }
}
