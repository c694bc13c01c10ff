//! `nsswarm export`.

use std::io::{self, BufWriter, Write};

use nsswarm_core::text::printable;
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use super::complain;

/// Print the directory's accounts as a passwd or group file
///
/// For containers, and for programs that read /etc/passwd themselves. Local accounts are not
/// included, and the password field is always `*`. An account or a member that such a file cannot
/// hold as it is, such as a name that begins with a space, is left out and named on standard error.
#[derive(clap::Args)]
pub(super) struct Args {
    database: Database,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Database {
    Passwd,
    Group,
}

/// An `x` would promise a shadow entry that the reader of the file does not have.
const NO_PASSWORD: &[u8] = b"*";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let data = nsswarm_admin::client::snapshot()?;
    let mut out = BufWriter::new(io::stdout().lock());
    let table = match args.database {
        Database::Passwd => Table::Users,
        Database::Group => Table::Groups,
    };
    for record in data.snapshot().records(table)? {
        match args.database {
            Database::Passwd => write_user(&mut out, record?)?,
            Database::Group => write_group(&mut out, record?)?,
        }
    }
    Ok(out.flush()?)
}

fn write_user(out: &mut impl Write, record: Record) -> anyhow::Result<()> {
    let user = record.user()?;
    let name = record.name();
    let [gecos, home, shell] = [user.gecos, user.home, user.shell].map(|at| record.string(at));
    if let Err(reason) = check_name(name).and(check_fields(gecos, home, shell)) {
        report(&format!("the user \"{}\"", printable(name)), reason);
        return Ok(());
    }
    let ids = format!("{}:{}", user.uid, user.gid);
    let line = [name, NO_PASSWORD, ids.as_bytes(), gecos, home, shell].join(&b':');
    out.write_all(&line)?;
    Ok(out.write_all(b"\n")?)
}

fn write_group(out: &mut impl Write, record: Record) -> anyhow::Result<()> {
    let group = record.group()?;
    let name = record.name();
    if let Err(reason) = check_name(name) {
        report(&format!("the group \"{}\"", printable(name)), reason);
        return Ok(());
    }
    let mut members = Vec::new();
    for start in group.members() {
        let member = record.string(start?);
        if let Err(reason) = check_member(member) {
            let (member, name) = (printable(member), printable(name));
            report(&format!("the member \"{member}\" of {name}"), reason);
        } else {
            members.push(member);
        }
    }
    let gid = group.gid.to_string();
    let line = [name, NO_PASSWORD, gid.as_bytes(), &members.join(&b',')].join(&b':');
    out.write_all(&line)?;
    Ok(out.write_all(b"\n")?)
}

fn report(what: &str, reason: &str) {
    let cure = "correct it in the directory";
    complain(&format!("left out {what}: {reason}; {cure}"));
}

/// Refuses a name that a reader would take for another one, or for no account. glibc drops the
/// spaces before a name, and the readers in container engines drop those of Unicode, at both ends.
fn check_name(name: &[u8]) -> Result<(), &'static str> {
    let text = String::from_utf8_lossy(name);
    if text.trim() != text || text.starts_with('\u{feff}') {
        Err("the name begins or ends with a space")
    } else if text.starts_with(['#', '+', '-']) {
        Err("the name begins with #, + or -")
    } else if text.contains(char::is_control) {
        Err("the name holds a control character")
    } else {
        Ok(())
    }
}

fn check_member(name: &[u8]) -> Result<(), &'static str> {
    if name.contains(&b',') {
        return Err("the name holds a comma");
    }
    check_name(name)
}

/// Refuses fields that some readers would cut short: they end a line at a carriage return, and trim
/// it.
fn check_fields(gecos: &[u8], home: &[u8], shell: &[u8]) -> Result<(), &'static str> {
    if gecos.contains(&b'\r') || home.contains(&b'\r') || shell.contains(&b'\r') {
        Err("a field holds a carriage return")
    } else if String::from_utf8_lossy(shell).ends_with(char::is_whitespace) {
        Err("the shell ends with a space")
    } else {
        Ok(())
    }
}
