//! Links the cluster's own groups with the directories'. They name each other by name, and the
//! builder follows DNs. A group that adds members to another becomes a group within that one.

use super::amendments::Drafts;
use super::finder::{Finder, Found, id_of};
use super::tagging::merged_key;
use crate::entries::{Body, EntryKind};
use crate::text::printable;

pub(super) fn link<'a>(finder: &mut Finder<'a>, drafts: &mut Drafts<'a>) {
    let Some(site) = finder.rules.site() else {
        return;
    };
    for own in finder.all(site, EntryKind::Group) {
        let group = own.entry.group().expect("the entry is a group");
        for name in group.member_groups {
            match find(name, finder, drafts) {
                Some(held) => hold(own, held, drafts),
                None if !finder.has_all_sources() => {}
                None => {
                    let name = printable(name);
                    drafts.report(
                        own,
                        format!("member_groups has {name}, which is no group; correct it"),
                    );
                }
            }
        }
        if group.gid.is_some() {
            report_replacement(own, group.name, finder, drafts);
            continue;
        }
        match find(group.name, finder, drafts) {
            Some(holder) => {
                hold(holder, own, drafts);
                drafts.of(holder).note("more_members", own);
            }
            None if !finder.has_all_sources() => {}
            None => {
                let fault = "no directory has this group to add members to; correct its name, or give it a gid";
                drafts.report(own, fault);
            }
        }
    }
}

/// Tells the admin who has given a directory's group its own gid again, and so most likely meant to
/// add members. The two are not joined, or a directory could add its users to any group of the
/// cluster's by copying the name and the gid.
fn report_replacement<'a>(
    own: Found<'a>,
    name: &[u8],
    finder: &mut Finder<'a>,
    drafts: &mut Drafts<'a>,
) {
    let rules = finder.rules;
    for source in rules.directories() {
        let namesakes = finder.called(source, EntryKind::Group, name);
        let is_replaced = |it: &Found<'a>| {
            id_of(it.entry) == id_of(own.entry) && !drafts.get(*it).is_some_and(|it| it.has("name"))
        };
        if namesakes.iter().any(is_replaced) {
            let source = &rules.sources[source.0].name;
            let fault = format!(
                "it replaces the group of the source {source}, whose members are left out; to add \
                 members to that group, remove `gid` here"
            );
            return drafts.report(own, fault);
        }
    }
}

/// The group that is served under a name, or else one without a gid that a directory has.
fn find<'a>(name: &[u8], finder: &mut Finder<'a>, drafts: &Drafts<'a>) -> Option<Found<'a>> {
    let rules = finder.rules;
    let is_served_so = |group: &Found<'a>| {
        let present_name = match drafts.get(*group).map(|draft| &draft.entry.body) {
            Some(Body::Group(amended)) => amended.name,
            _ => group.entry.names().0,
        };
        let accounts = &rules.sources[group.source.0].accounts;
        accounts
            .lookup_names(present_name)
            .contains(&accounts.folded(name).into())
    };
    let mut groups = Vec::new();
    for source in rules.by_claim_to_names() {
        let renamed = drafts
            .iter()
            .filter(|it| it.found.source == source && it.has("name"));
        let renamed = renamed
            .map(|it| it.found)
            .filter(|it| it.entry.kind() == EntryKind::Group);
        groups.extend(renamed.filter(is_served_so));
        groups.extend(finder.called(source, EntryKind::Group, name));
    }
    let has_gid = |group: &Found| id_of(group.entry).is_some();
    groups.retain(|group| has_gid(group) || Some(group.source) != rules.site());
    groups
        .into_iter()
        .min_by_key(|group| (!is_served_so(group), !has_gid(group)))
}

fn hold<'a>(holder: Found<'a>, held: Found<'a>, drafts: &mut Drafts<'a>) {
    let entry = &mut drafts.of(held).entry;
    if entry.normalised_dn.is_empty() {
        entry.normalised_dn = entry.key;
    }
    let link = merged_key(held.source, entry.normalised_dn).into();
    drafts.of(holder).more_members.push(link);
}
