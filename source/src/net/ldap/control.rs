//! Controls, which extend a request or a reply.

use nsswarm_core::failure::Failure;

use super::ber::{self, BOOLEAN, INTEGER, Reader, SEQUENCE, STRING};
use super::reply::{self, LdapResult};

/// Paged results, of RFC 2696.
const PAGING: &str = "1.2.840.113556.1.4.319";
const MAX_CONTROLS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Control {
    pub oid: String,
    /// Whether a server that does not know the control must refuse the request.
    pub critical: bool,
    pub value: Option<Vec<u8>>,
}

impl Control {
    /// Asks for a page of `size` entries. The cookie is the previous page's, and empty for the
    /// first.
    pub fn page(size: u32, cookie: &[u8]) -> Self {
        let fields = [ber::number(INTEGER, size), ber::element(STRING, cookie)];
        Self {
            oid: PAGING.to_owned(),
            critical: false,
            value: Some(ber::nest(SEQUENCE, &fields)),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut fields = vec![ber::element(STRING, self.oid.as_bytes())];
        if self.critical {
            fields.push(ber::boolean(BOOLEAN, true));
        }
        if let Some(value) = &self.value {
            fields.push(ber::element(STRING, value));
        }
        ber::nest(SEQUENCE, &fields)
    }

    pub(super) fn decode_list(mut list: Reader) -> Result<Vec<Self>, Failure> {
        let mut controls = Vec::new();
        while !list.is_empty() {
            if controls.len() == MAX_CONTROLS {
                return Err(reply::too_many(MAX_CONTROLS, "controls"));
            }
            let mut fields = list.enter(SEQUENCE)?;
            let oid = reply::text(fields.take(STRING)?);
            let critical = fields.optional(BOOLEAN)?.is_some_and(|flag| flag != [0]);
            let value = fields.optional(STRING)?.map(Vec::from);
            controls.push(Self {
                oid,
                critical,
                value,
            });
        }
        Ok(controls)
    }
}

/// The cookie for the next page, which is empty after the last. `None` if the server ignored the
/// request to page.
pub fn page_cookie(outcome: &LdapResult) -> Result<Option<Vec<u8>>, Failure> {
    let Some(control) = outcome
        .controls
        .iter()
        .find(|control| control.oid == PAGING)
    else {
        return Ok(None);
    };
    let value = control.value.as_deref().unwrap_or_default();
    let mut fields = Reader::new(value).enter(SEQUENCE)?;
    let _estimated_total = fields.take(INTEGER)?;
    Ok(Some(fields.take(STRING)?.to_vec()))
}
