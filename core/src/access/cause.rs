//! Why a user is refused, and when and through which services that applies.

use std::fmt;

use nsswarm_proto::login::{Bar, Refusal, Services};

use crate::clock::date;

/// One cause for refusing a user.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    refusal: Refusal,
    from: u64,
    until: Option<u64>,
    /// The names in `Services`, and whether they are the only ones that are refused.
    services: (Vec<u8>, bool),
    /// The group, the date or the rule behind it.
    detail: String,
}

impl Cause {
    pub(super) fn new(refusal: Refusal) -> Self {
        Self::with(refusal, String::new())
    }

    pub(super) fn with(refusal: Refusal, detail: impl Into<String>) -> Self {
        Self {
            refusal,
            from: 0,
            until: None,
            services: (Vec::new(), false),
            detail: detail.into(),
        }
    }

    pub(super) fn until(refusal: Refusal, time: u64) -> Self {
        Self {
            until: Some(time),
            ..Self::with(refusal, format!("until {}", date(time)))
        }
    }

    pub(super) fn too_old(from: u64) -> Self {
        Self {
            from,
            ..Self::new(Refusal::TooOld)
        }
    }

    pub(super) fn expired(from: u64) -> Self {
        Self {
            from,
            ..Self::with(Refusal::Expired, date(from))
        }
    }

    /// The same cause, where it is found only in the edition that the node is pinned to.
    pub(super) fn by_pin(self) -> Self {
        Self {
            refusal: Refusal::Pinned,
            detail: self.to_string(),
            ..self
        }
    }

    pub(super) fn add_note(&mut self, note: &str) {
        self.detail = format!("{} ({note})", self.detail).trim_start().into();
    }

    pub(super) fn on(self, services: &[&[u8]], are_the_only_ones: bool) -> Self {
        let services = (services.join(&b'\n'), are_the_only_ones);
        Self { services, ..self }
    }

    pub fn bar(&self) -> Bar<'_> {
        Bar {
            refusal: self.refusal,
            from: self.from,
            until: self.until,
            services: match &self.services {
                (names, true) => Services::Only(names),
                (names, false) => Services::AllBut(names),
            },
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.refusal.reason())?;
        if !self.detail.is_empty() {
            write!(out, ": {}", self.detail)?;
        }
        Ok(())
    }
}
