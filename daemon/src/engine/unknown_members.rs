//! Finds the names in `members` of the cluster's own groups that are nobody's.

use std::cell::LazyCell;

use nsswarm_core::config::{Config, Source};
use nsswarm_core::entries::EntryKind;
use nsswarm_core::text::printable;
use nsswarm_host::local_accounts::{self, PASSWD};
use nsswarm_proto::{Key, Table};

use crate::node::View;

const MOST_NAMED: usize = 10;

/// A warning for each of the first few. The name stays in its group, since it may be a local
/// account of other nodes. Until every source is served, a name that is not found is no fault.
pub(super) fn warnings(config: &Config, view: &View) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_site = config
        .sources
        .last()
        .is_some_and(|it| it.kind == Source::Site);
    let is_complete = view.sources.iter().all(|source| source.is_served);
    let site = view.sources.last().filter(|_| has_site && is_complete);
    let replica = site.and_then(|site| site.stored.replica.as_ref());
    let (Some(replica), Some(edition)) = (replica, &view.latest) else {
        return warnings;
    };
    let locals = LazyCell::new(|| local_accounts::read(PASSWD));
    for entry in replica.entries.of_kind(EntryKind::Group) {
        for name in entry.group().into_iter().flat_map(|group| group.members) {
            if edition
                .snapshot
                .find(Table::Users, Key::Name(name))
                .is_some()
                || locals.iter().any(|(local, _)| local == name)
            {
                continue;
            }
            let cure = match edition.snapshot.find(Table::Groups, Key::Name(name)) {
                Some(_) => "is a group; move it to member_groups",
                None => "is no user of any source, or of /etc/passwd; correct or remove it",
            };
            let (origin, name) = (printable(entry.origin()), printable(name));
            warnings.push(format!("{origin}: members has {name}, which {cure}"));
            if warnings.len() == MOST_NAMED {
                return warnings;
            }
        }
    }
    warnings
}
