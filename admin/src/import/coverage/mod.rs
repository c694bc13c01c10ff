//! Whether a configuration enforces all of the old tool's rules about who may log in.
//!
//! Each of our sources is held to the rules of the sssd domain that it is named after. Where names
//! do not tell, each source that is left is held to each domain that is left.

mod lists;
mod ours;
mod searches;

use nsswarm_core::Edition;
use nsswarm_core::config::{Access, Config};
use nsswarm_core::ldap_filter::demands;
use nsswarm_core::text::printable;
use nsswarm_proto::old_tool::OldTool;

use self::ours::OurSource;
use super::overrides::Exports;
use super::{NewConfig, Note, OldSource, sources_in_use};

/// The access rules in the tool's present files that this node does not enforce, as one line each.
///
/// Only if there are none may a login go past the tool's PAM module. Whatever cannot be read or
/// understood counts as one.
pub(crate) fn uncovered_access_rules(tool: OldTool, config: &Config) -> Vec<String> {
    let mut theirs = match sources_in_use(tool) {
        Ok(theirs) => theirs,
        Err(error) => return vec![printable(format!("{}: {error:#}", tool.main_path()))],
    };
    for source in &mut theirs {
        if let OldSource::Imported(new) = source
            && (new.has("access.allow_groups") || new.has("access.deny_groups"))
        {
            Exports::of_domains(new.domain.as_slice()).relate_to_lists(new);
        }
    }
    uncovered(&theirs, config, crate::client::edition().ok().as_ref())
}

/// `data` is what the node serves now, if anything.
pub(super) fn uncovered(
    theirs: &[OldSource],
    config: &Config,
    data: Option<&Edition>,
) -> Vec<String> {
    let ours = OurSource::all(config, data);
    let namesake = |old: &OldSource| {
        let name = old.imported()?.source_name()?;
        ours.iter()
            .position(|it| it.name.eq_ignore_ascii_case(&name))
    };
    let namesakes = Vec::from_iter(theirs.iter().map(namesake));
    let unpaired = (0..ours.len()).filter(|&place| !namesakes.contains(&Some(place)));
    let unpaired = Vec::from_iter(unpaired);

    let mut lines = Vec::new();
    for (index, old) in theirs.iter().enumerate() {
        let domain = old.domain().unwrap_or_default();
        for &later in namesakes[index + 1..].iter().flatten() {
            if namesakes[index].is_none_or(|own| own > later) {
                let later = &ours[later].name;
                lines.push(format!(
                    "[domain/{domain}]: its names hide those of {later} from sssd, and not from nsswarm; \
                     give it a source of that name ahead of {later}"
                ));
            }
        }
        let places = namesakes[index].map_or(unpaired.clone(), |place| vec![place]);
        for place in places {
            let Some(new) = old.imported() else {
                lines.push(format!(
                    "[domain/{domain}]: nsswarm cannot read the rules of its id_provider"
                ));
                continue;
            };
            for line in of_source(new, &ours[place]) {
                lines.push(match theirs.len() {
                    1 => line,
                    _ => new.within_domain(&line),
                });
            }
        }
    }
    lines.dedup();
    lines.into_iter().map(printable).collect()
}

/// The rules of `new` that do not bind the users of our source.
fn of_source(new: &NewConfig, ours: &OurSource) -> Vec<String> {
    let access = &ours.access();
    let mut lines = Vec::from_iter(new.notes(Note::Access).map(String::from));
    lines.extend(lists::uncovered(new, ours, access));
    lines.extend(searches::uncovered(new, ours, access));
    lines.extend(uncovered_demands(new, ours, access));
    lines.extend(uncovered_hbac(new, ours, access));
    for &(option, flag) in &new.access.flags {
        let gap = flag.gap(access, ours.scope.as_ref());
        lines.extend(gap.map(|gap| format!("{option}: {gap}")));
    }
    lines
}

fn uncovered_demands(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let enforced = access.filter.as_deref().map(demands).unwrap_or_default();
    let is_demanded = |filter: &String| demands(filter).iter().all(|it| enforced.contains(it));
    let scope = ours.scope.as_ref();
    let mut lines = Vec::new();
    for demand in &new.access.demands {
        let gap = match (&demand.filter, &demand.switch) {
            (Some(filter), _) if is_demanded(filter) => continue,
            (_, Some((switch, attribute))) => {
                if scope.is_some_and(|scope| switch.reads(attribute, access, scope)) {
                    continue;
                }
                let word = switch.word();
                format!(
                    "nsswarm does not check {attribute}; set access.by_{word} = true, \
                     with that attribute as source.users.attributes.{word}"
                )
            }
            (Some(filter), None) => {
                format!("access.filter does not demand {filter}; add that to it")
            }
            (None, None) => continue,
        };
        lines.push(format!("{}: {gap}", demand.option));
    }
    lines
}

fn uncovered_hbac(new: &NewConfig, ours: &OurSource, access: &Access) -> Option<String> {
    let theirs = new.access.hbac.as_ref()?;
    if !access.hbac || ours.scope.is_none() {
        let cure = "where the directory is read, set access.hbac = true";
        return Some(format!(
            "access_provider ipa: nsswarm does not apply the HBAC rules; {cure}"
        ));
    }
    // A `node_name` counts for HBAC only if it has a domain.
    let node_name = access.node_name.as_ref();
    let in_use = match theirs.other_name {
        None => node_name.filter(|name| name.contains('.')),
        Some(_) => node_name,
    };
    let in_use = in_use.or(theirs.own_name.as_ref());
    let name = theirs.other_name.as_ref().or(theirs.own_name.as_ref())?;
    if in_use.is_some_and(|own| own.eq_ignore_ascii_case(name)) {
        return None;
    }
    Some(format!(
        "ipa_hostname: HBAC rules know this host as {name}; set access.node_name to that"
    ))
}
