//! Applies the overrides of ID views, and then the cluster's own.
//!
//! An override never takes the name or the id of another account. That field is then left as the
//! directory has it.

use foldhash::HashMap;

use super::amendments::{Draft, Drafts};
use super::finder::{Finder, Found, id_of};
use super::{Placed, Reserved};
use crate::entries::{Body, EntryKind, Override, Target, id_in};
use crate::packed::SourceId;
use crate::tables::Rules;
use crate::text::printable;

/// What two accounts cannot share.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Claim {
    /// As the snapshot's index spells it.
    Name(Vec<u8>),
    Id(u32),
}

/// Gives what is placed now.
pub(super) fn apply<'a>(
    reserved: &[Reserved],
    earlier: &Placed,
    finder: &mut Finder<'a>,
    drafts: &mut Drafts<'a>,
) -> Placed {
    let rules = finder.rules;
    let mut placed = Placed::new();
    // Each account with the override that gave it its name or its id.
    let mut claimants = Vec::new();
    for source in SourceId::all().take(finder.rules.sources.len()) {
        for by in finder.all(source, EntryKind::Override) {
            let Body::Override(change) = by.entry.decode().body else {
                continue;
            };
            let label = label_if_unplaced(&change);
            let place = label.as_ref().and_then(|label| earlier.get(label));
            let targets = targets(&change, source, place, finder);
            let found_in = targets.first().map(|it| &rules.sources[it.source.0].name);
            placed.extend(label.zip(found_in.or(place).cloned()));
            if targets.is_empty()
                && finder.has_all_sources()
                && matches!(change.target, Target::Name(..))
            {
                let of_other_kind = Override {
                    is_of_group: !change.is_of_group,
                    ..change.clone()
                };
                if place.is_some() || self::targets(&of_other_kind, source, None, finder).is_empty()
                {
                    drafts.report(by, why_no_target(place, rules));
                } else if change.is_of_group {
                    drafts.report(by, "that is a user; write [overrides.NAME]");
                } else {
                    drafts.report(by, "that is a group; write [group_overrides.NAME]");
                }
            }
            for target in targets {
                amend(drafts.of(target), &change, by);
                if change.name.or(change.uid).or(change.gid).is_some() {
                    claimants.push((target, by));
                }
            }
        }
    }
    // An account that goes back to its own name or id may need it back from a third.
    while take_back_clashes(&claimants, reserved, finder, drafts) {}
    placed
}

/// What `Placed` calls an override that names no source.
fn label_if_unplaced(change: &Override) -> Option<String> {
    let Target::Name(name, None) = change.target else {
        return None;
    };
    let kind = if change.is_of_group { "group" } else { "user" };
    Some(format!("{kind} {}", printable(name)))
}

fn why_no_target(place: Option<&String>, rules: &Rules) -> String {
    let has_other_directory = |source: &&String| {
        rules.directories().count() > 1 || rules.directory_called(source).is_none()
    };
    match place.filter(has_other_directory) {
        Some(source) => format!(
            "its account has left the source {source}, and an override never passes to a namesake; remove it, or name the new source in it"
        ),
        None => "no directory has this account, and an override never makes one; correct its name or its source".into(),
    }
}

fn targets<'a>(
    change: &Override,
    own_source: SourceId,
    place: Option<&String>,
    finder: &mut Finder<'a>,
) -> Vec<Found<'a>> {
    let kind = if change.is_of_group {
        EntryKind::Group
    } else {
        EntryKind::User
    };
    let rules = finder.rules;
    match change.target {
        Target::Nobody => Vec::new(),
        Target::Anchor(anchor) => finder.with_anchor(own_source, kind, anchor),
        Target::Name(name, Some(source)) => {
            let source = rules.directory_called(source);
            Vec::from_iter(source.and_then(|id| finder.named(id, kind, name).into_iter().next()))
        }
        Target::Name(name, None) => {
            let is_meant =
                |id: &SourceId| place.is_none_or(|it| rules.directory_called(it) == Some(*id));
            let mut sources = rules.directories().filter(is_meant);
            Vec::from_iter(sources.find_map(|id| finder.called(id, kind, name).into_iter().next()))
        }
    }
}

fn amend<'a>(draft: &mut Draft<'a>, change: &Override<'a>, by: Found) {
    if let Some(name) = change.name {
        rename(draft, name);
    }
    match &mut draft.entry.body {
        Body::User(user) => {
            user.original_uid = user.original_uid.or(change.uid.and(id_in(user.uid)));
            user.uid = change.uid.unwrap_or(user.uid);
            user.gid = change.gid.unwrap_or(user.gid);
            user.gecos = change.gecos.unwrap_or(user.gecos);
            user.home = change.home.or(user.home);
            user.shell = change.shell.or(user.shell);
            user.ssh_keys.extend(&change.ssh_keys);
            user.subid_start = change.subid_start.or(user.subid_start);
        }
        Body::Group(group) => group.gid = change.gid.or(group.gid),
        _ => {}
    }
    let fields = [
        ("name", change.name.is_some()),
        ("uid", change.uid.is_some()),
        ("gid", change.gid.is_some()),
        ("gecos", change.gecos.is_some()),
        ("home", change.home.is_some()),
        ("shell", change.shell.is_some()),
        ("more_ssh_keys", !change.ssh_keys.is_empty()),
        ("subid_start", change.subid_start.is_some()),
    ];
    for (field, _) in fields.into_iter().filter(|&(_, is_set)| is_set) {
        draft.note(field, by);
    }
}

/// The directory's name still finds the account.
fn rename<'a>(draft: &mut Draft<'a>, name: &'a [u8]) {
    let (original, mut aliases) = draft.found.entry.names();
    let original_name = Some(original).filter(|&original| original != name);
    aliases.extend(original_name);
    match &mut draft.entry.body {
        Body::User(user) => {
            (user.name, user.aliases, user.original_name) = (name, aliases, original_name)
        }
        Body::Group(group) => {
            (group.name, group.aliases, group.original_name) = (name, aliases, original_name)
        }
        _ => {}
    }
}

/// What an account claims so far.
fn claims(found: Found, draft: Option<&Draft>, rules: &Rules) -> [Option<Claim>; 2] {
    let own = || (found.entry.names().0, id_of(found.entry));
    let (name, id) = draft.map_or_else(own, Draft::name_and_id);
    let accounts = &rules.sources[found.source.0].accounts;
    let name = accounts.folded(&accounts.served_name(name)).into();
    [Some(Claim::Name(name)), id.map(Claim::Id)]
}

/// Gives each claimant whose new name or id another account has its own back. True if any had one.
fn take_back_clashes<'a>(
    claimants: &[(Found<'a>, Found<'a>)],
    reserved: &[Reserved],
    finder: &mut Finder<'a>,
    drafts: &mut Drafts<'a>,
) -> bool {
    let rules = finder.rules;
    let mut amended: HashMap<_, Vec<Found>> = HashMap::default();
    for draft in drafts.iter() {
        for claim in claims(draft.found, Some(draft), rules)
            .into_iter()
            .flatten()
        {
            amended
                .entry((draft.found.entry.kind(), claim))
                .or_default()
                .push(draft.found);
        }
    }
    let mut clashes = Vec::new();
    for &(account, by) in claimants {
        let kind = account.entry.kind();
        let own = claims(account, None, rules);
        let present = claims(account, drafts.get(account), rules);
        for claim in present.iter().filter(|it| !own.contains(it)).flatten() {
            let mut others = amended[&(kind, claim.clone())].clone();
            for source in rules.by_claim_to_names() {
                others.extend(match claim {
                    Claim::Name(name) => finder.named(source, kind, name),
                    Claim::Id(id) => finder.with_id(source, kind, *id),
                });
            }
            // The same person in another directory may have the id: only one of the two is served.
            let is_rival = |other: &Found<'a>| {
                let theirs = claims(*other, drafts.get(*other), rules);
                let is_same =
                    other.source == account.source && other.entry.key() == account.entry.key();
                let is_twin = matches!(claim, Claim::Id(_)) && theirs[0] == present[0];
                !is_same && !is_twin && theirs.iter().flatten().any(|it| it == claim)
            };
            let rivals = others.into_iter().filter(is_rival);
            let held = match (claim, &present[0]) {
                (Claim::Id(id), Some(Claim::Name(name))) if Some(by.source) == rules.site() => {
                    reserved
                        .iter()
                        .find_map(|it| it.other_owner(kind, *id, name))
                }
                _ => None,
            };
            if let Some(rival) = rivals.map(|it| it.entry.origin()).min().or(held) {
                clashes.push((account, by, claim.clone(), rival));
            }
        }
    }
    for (account, by, claim, rival) in &clashes {
        let field = take_back(drafts.of(*account), claim);
        let rival = printable(rival);
        drafts.report(
            *by,
            format!("its {field} is that of {rival}, and is not applied; choose another"),
        );
    }
    !clashes.is_empty()
}

/// Gives the name of the field.
fn take_back(draft: &mut Draft, claim: &Claim) -> &'static str {
    let own = draft.found.entry;
    let field = match (claim, &mut draft.entry.body, own.decode().body) {
        (Claim::Id(_), Body::User(user), Body::User(own)) => {
            (user.uid, user.original_uid) = (own.uid, None);
            "uid"
        }
        (Claim::Id(_), Body::Group(group), Body::Group(own)) => {
            group.gid = own.gid;
            "gid"
        }
        _ => {
            rename(draft, own.names().0);
            "name"
        }
    };
    draft.fields.retain(|(noted, _)| *noted != field);
    field
}
