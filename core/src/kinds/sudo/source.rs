//! The record that tells a node how a source's accounts differ from its directory's entries.

use crate::config::Accounts;
use crate::entries::{ObjectClass, id_in};
use crate::kinds::objects::Objects;
use crate::packed::SourceId;
use crate::sudo::rule::{self, Class, Rule};

/// `None` if there is nothing to tell, as at most sites.
pub(super) fn record(
    source: SourceId,
    accounts: &Accounts,
    is_freeipa: bool,
    objects: &Objects,
) -> Option<Rule> {
    let mut record = Rule::new(Class::Source, b"(accounts)");
    if accounts.name_format != Accounts::default().name_format {
        record.add(rule::NAME_FORMAT, &accounts.name_format);
    }
    for (flag, is_set) in [
        (rule::FREEIPA, is_freeipa),
        (rule::PRIVATE_GROUPS, accounts.private_groups),
        (rule::HYBRID_PRIVATE_GROUPS, accounts.hybrid_private_groups),
    ] {
        if is_set {
            record.add(rule::FLAGS, flag);
        }
    }
    let notes = objects.of_class(ObjectClass::DirectoryGid);
    for (_, note) in notes.filter(|(entry, _)| entry.source() == source) {
        let gid = note.value("gid").and_then(id_in).unwrap_or(0);
        for (attribute, field) in [("user", rule::USER_GIDS), ("group", rule::GROUP_GIDS)] {
            if let Some(name) = note.value(attribute) {
                let name = accounts.served_name(name);
                record.add(field, [format!("{gid} ").as_bytes(), &name].concat());
            }
        }
    }
    Some(record).filter(|record| !record.text().is_empty())
}
