//! LDIF text for entries and changes.

use std::fmt;

use base64::Engine;

/// The suffix of the lab's LDAP directory.
pub const BASE: &str = "dc=example,dc=org";

/// One entry. Its `Display` form is LDIF.
#[derive(Clone, Debug)]
pub struct Entry {
    pub dn: String,
    values: Vec<(String, Vec<u8>)>,
}

impl Entry {
    pub fn new(dn: impl Into<String>) -> Self {
        Self {
            dn: dn.into(),
            values: Vec::new(),
        }
    }

    /// Adds a value to an attribute.
    #[must_use]
    pub fn with(mut self, attribute: &str, value: impl AsRef<[u8]>) -> Self {
        // slapadd takes values that are not adjacent for two attributes.
        let last = self
            .values
            .iter()
            .rposition(|(name, _)| name.eq_ignore_ascii_case(attribute));
        let place = last.map_or(self.values.len(), |last| last + 1);
        self.values
            .insert(place, (attribute.to_owned(), value.as_ref().to_vec()));
        self
    }

    /// Adds several values to an attribute.
    #[must_use]
    pub fn with_all(
        self,
        attribute: &str,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        values
            .into_iter()
            .fold(self, |entry, value| entry.with(attribute, value))
    }

    /// Removes an attribute.
    #[must_use]
    pub fn without(mut self, attribute: &str) -> Self {
        self.values
            .retain(|(name, _)| !name.eq_ignore_ascii_case(attribute));
        self
    }

    /// Gives an attribute this value alone.
    #[must_use]
    pub fn replacing(self, attribute: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(attribute).with(attribute, value)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&line("dn", self.dn.as_bytes()))?;
        self.values
            .iter()
            .try_for_each(|(attribute, value)| out.write_str(&line(attribute, value)))?;
        out.write_str("\n")
    }
}

/// The entries above the accounts: [`BASE`], `ou=people` and `ou=groups`.
pub fn skeleton() -> String {
    let top = Entry::new(BASE).with_all("objectClass", ["dcObject", "organization"]);
    format!(
        "{}{}{}",
        top.with("dc", "example").with("o", "example"),
        unit("people"),
        unit("groups")
    )
}

/// An organizational unit right under [`BASE`].
pub fn unit(name: &str) -> Entry {
    Entry::new(format!("ou={name},{BASE}"))
        .with("objectClass", "organizationalUnit")
        .with("ou", name)
}

/// A change to one attribute. `operation` is `add`, `delete` or `replace`.
pub fn change(dn: &str, operation: &str, attribute: &str, values: &[&str]) -> String {
    let values: String = values
        .iter()
        .map(|value| line(attribute, value.as_bytes()))
        .collect();
    format!(
        "{}changetype: modify\n{operation}: {attribute}\n{values}\n",
        line("dn", dn.as_bytes())
    )
}

fn line(attribute: &str, value: &[u8]) -> String {
    let is_plain = value.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !matches!(value.first(), Some(b' ' | b':' | b'<'))
        && !value.ends_with(b" ");
    if is_plain {
        format!("{attribute}: {}\n", String::from_utf8_lossy(value))
    } else {
        format!(
            "{attribute}:: {}\n",
            base64::engine::general_purpose::STANDARD.encode(value)
        )
    }
}
