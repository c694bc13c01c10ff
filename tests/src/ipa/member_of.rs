//! Gives `memberOf` to entries that are imported. The server keeps it from then on, but its own task
//! for this leaves some nested groups out.

use std::collections::{BTreeSet, HashMap};

const MEMBERS: [&str; 3] = ["member", "memberUser", "memberHost"];

/// The same LDIF, in which each entry names the entries that hold it at any depth.
pub(super) fn added_to(ldif: &str) -> String {
    let records = Vec::from_iter(ldif.split_terminator("\n\n"));
    // DNs stay as LDIF spells them after the first colon.
    let dn_of = |record| values(record, &["dn"]).next().expect("a DN");
    let mut holders: HashMap<String, Vec<&str>> = HashMap::new();
    for record in &records {
        for member in values(record, &MEMBERS) {
            let of_member = holders.entry(member.to_lowercase()).or_default();
            of_member.push(dn_of(record));
        }
    }
    let mut whole = String::new();
    for record in records {
        let mut found = BTreeSet::new();
        let mut unvisited = vec![dn_of(record)];
        while let Some(dn) = unvisited.pop() {
            for &holder in holders.get(&dn.to_lowercase()).into_iter().flatten() {
                if found.insert(holder) {
                    unvisited.push(holder);
                }
            }
        }
        whole += record;
        whole.extend(found.iter().map(|holder| format!("\nmemberOf:{holder}")));
        whole += "\n\n";
    }
    whole
}

fn values<'a>(record: &'a str, attributes: &[&str]) -> impl Iterator<Item = &'a str> {
    let lines = record.lines().filter_map(|line| line.split_once(':'));
    lines.filter_map(|(name, value)| attributes.contains(&name).then_some(value))
}
