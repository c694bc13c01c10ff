//! The name of an automount map whose DN does not give it. autofs and sssd find a map by an
//! attribute of its entry, which need not be the one in the RDN.

use foldhash::HashMap;

use super::{Result, dn};
use crate::net::ldap::{Connection, Record};

const NAMES: [&str; 2] = ["automountMapName", "nisMapName"];
/// Names a map in the oldest schema, and so counts last.
const UNIT: &str = "ou";

/// Whether the line's map must be read for its name.
pub(crate) fn needs_parent(line: &Record) -> bool {
    line.value("nisMapName").is_none() && !NAMES.iter().any(|name| is_parent_named_by(line, name))
}

fn is_parent_named_by(line: &Record, attribute: &str) -> bool {
    dn::parent(&line.dn).is_some_and(|(kind, _)| kind.eq_ignore_ascii_case(attribute.as_bytes()))
}

/// The names read so far, by the map's DN.
#[derive(Default)]
pub(crate) struct MapNames(HashMap<String, Option<Vec<u8>>>);

impl MapNames {
    /// `None` if the value in the map's RDN is its name.
    pub(crate) async fn of(
        &mut self,
        line: &Record,
        connection: &mut Connection,
    ) -> Result<Option<Vec<u8>>> {
        let parent = String::from_utf8_lossy(dn::without_rdn(&line.dn));
        if let Some(name) = self.0.get(&*parent) {
            return Ok(name.clone());
        }
        let mut attributes = NAMES.to_vec();
        if !is_parent_named_by(line, UNIT) {
            attributes.push(UNIT);
        }
        let map = connection.read(&parent, &attributes).await?;
        let name = attributes.iter().find_map(|name| map.as_ref()?.first(name));
        let name = name.map(Vec::from);
        self.0.insert(parent.into_owned(), name.clone());
        Ok(name)
    }
}
