//! Accounts that are served correctly and still cause trouble.

use nsswarm_core::Payload;
use nsswarm_core::text::printable;
use nsswarm_host::local_accounts::{self, GROUP, PASSWD};
use nsswarm_proto::{Key, Table};

use super::Check;

/// Before 23.11, Slurm looks a group up with a buffer of this size and never a larger one.
const SLURM_BUFFER: usize = 64 << 10;

pub(crate) fn clashes(check: &mut Check, data: &Payload) {
    for (file, table, kind) in [
        (PASSWD, Table::Users, "users"),
        (GROUP, Table::Groups, "groups"),
    ] {
        let (mut names, mut ids, mut twins) = (Vec::new(), Vec::new(), Vec::new());
        for (name, id) in local_accounts::read(file) {
            let shown = printable(&name);
            let by_name = data.find(table, Key::Name(&name)).map(|ours| ours.id());
            if by_name == Some(id) {
                twins.push(shown);
                continue;
            }
            if let Some(ours) = by_name {
                names.push(format!("{shown} ({id} here, {ours} there)"));
            }
            if let Some(ours) = data.find(table, Key::Id(id)) {
                let ours = printable(ours.name());
                ids.push(format!("{id} ({shown} here, {ours} there)"));
            }
        }
        let cure = format!(
            "change one of each pair, or name the directory's in exclude_{kind} under [accounts]"
        );
        let fault = format!("{file} hides {kind} of the directory that have other ids");
        check.warn_of_any(&names, &fault, &cure);
        let fault = format!("{file} shares ids, and so files, with the directory");
        check.warn_of_any(&ids, &fault, &cure);
        if table == Table::Users {
            let fault = format!(
                "{file} has users of the directory, whom no rule and no block can then refuse"
            );
            check.warn_of_any(
                &twins,
                &fault,
                "remove the line of each who is not meant to be local",
            );
        }
    }
    check.otherwise_ok("no local account clashes with one in the directory");
}

pub(crate) fn large_groups(check: &mut Check, data: &Payload) {
    let mut names = Vec::new();
    for record in data.records(Table::Groups) {
        let members = record.group().map_or(0, |group| group.members().len());
        if record.text().len() + (members + 1) * size_of::<usize>() > SLURM_BUFFER {
            names.push(printable(record.name()));
        }
    }
    let fault = "Slurm before 23.11 takes a group of over 64 KiB for nobody";
    let cure = "upgrade Slurm or split the group; list_members = false also helps, where AllowGroups is not used";
    check.warn_of_any(&names, fault, cure);
    check.otherwise_ok("every group fits Slurm's buffer");
}
