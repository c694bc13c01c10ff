//! Accounts that are served correctly and still cause trouble.

use std::fs;

use nsswarm_core::text::printable;
use nsswarm_proto::snapshot::Snapshot;
use nsswarm_proto::{Key, Table};

use super::{Check, some_of};

/// Before 23.11, Slurm looks a group up with a buffer of this size and never a larger one.
const SLURM_BUFFER: usize = 64 << 10;

pub(crate) fn clashes(check: &mut Check, snapshot: &Snapshot) {
    for (file, table, kind) in [
        ("/etc/passwd", Table::Users, "users"),
        ("/etc/group", Table::Groups, "groups"),
    ] {
        let (mut names, mut ids) = (Vec::new(), Vec::new());
        let text = fs::read(file).unwrap_or_default();
        for (name, id) in text.split(|&byte| byte == b'\n').filter_map(name_and_id) {
            let find = |key| snapshot.find(table, key).ok().flatten();
            let shown = printable(name);
            match (find(Key::Name(name)), find(Key::Id(id))) {
                (Some(ours), _) if ours.id() == id => continue,
                (by_name, by_id) => {
                    names.extend(
                        by_name.map(|ours| format!("{shown} ({id} here, {} there)", ours.id())),
                    );
                    ids.extend(by_id.map(|ours| {
                        format!("{id} ({shown} here, {} there)", printable(ours.name()))
                    }));
                }
            }
        }
        let cure = format!(
            "change one of each pair, or name the directory's in exclude_{kind} under [accounts]"
        );
        if !names.is_empty() {
            check.warn(
                format!(
                    "{file} hides {kind} of the directory that have other ids: {}",
                    some_of(&names)
                ),
                &cure,
            );
        }
        if !ids.is_empty() {
            check.warn(
                format!(
                    "{file} shares ids, and so files, with the directory: {}",
                    some_of(&ids)
                ),
                &cure,
            );
        }
    }
    check.otherwise_ok("no local account clashes with one in the directory");
}

fn name_and_id(line: &[u8]) -> Option<(&[u8], u32)> {
    let mut fields = line.trim_ascii().split(|&byte| byte == b':');
    let name = fields
        .next()
        .filter(|name| !matches!(name, [] | [b'#' | b'+' | b'-', ..]))?;
    Some((name, str::from_utf8(fields.nth(1)?).ok()?.parse().ok()?))
}

pub(crate) fn large_groups(check: &mut Check, snapshot: &Snapshot) {
    let groups = snapshot
        .records(Table::Groups)
        .into_iter()
        .flatten()
        .flatten();
    let large = groups.filter(|record| {
        let members = record.group().map_or(0, |group| group.members().len());
        record.text().len() + (members + 1) * size_of::<usize>() > SLURM_BUFFER
    });
    let names: Vec<_> = large.map(|record| printable(record.name())).collect();
    if !names.is_empty() {
        check.warn(
            format!("Slurm before 23.11 takes a group of over 64 KiB for nobody: {}", some_of(&names)),
            "upgrade Slurm or split the group; list_members = false also helps, where AllowGroups is not used",
        );
    }
    check.otherwise_ok("every group fits Slurm's buffer");
}
