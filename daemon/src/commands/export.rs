//! `nsswarm export`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use nsswarm_core::text::printable;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Damaged, Table};

/// Print the directory's accounts as a passwd or group file
///
/// For containers, and for programs that read /etc/passwd themselves. Local accounts are not
/// included, and the password field is always `*`. An account or a member that such a file cannot
/// hold as it is, such as a name that begins with a space, is left out and named on standard error.
#[derive(clap::Args)]
pub struct Args {
    database: Database,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Database {
    Passwd,
    Group,
}

/// An `x` would promise a shadow entry that the reader of the file does not have.
const NO_PASSWORD: &[u8] = b"*";

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let data = nsswarm_admin::client::snapshot()?;
    let mut out = BufWriter::new(io::stdout().lock());
    let table = match args.database {
        Database::Passwd => Table::Users,
        Database::Group => Table::Groups,
    };
    for record in data.snapshot().records(table)? {
        let line = match args.database {
            Database::Passwd => passwd_line(record?)?,
            Database::Group => group_line(record?)?,
        };
        if let Some(line) = line {
            out.write_all(&line)?;
            out.write_all(b"\n")?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// The user's line, or `None` if they are left out.
fn passwd_line(record: Record) -> Result<Option<Vec<u8>>, Damaged> {
    let user = record.user()?;
    let name = record.name();
    let gecos = record.string(user.gecos);
    let home = record.string(user.home);
    let shell = record.string(user.shell);
    if let Err(reason) = check_name(name).and(check_fields(gecos, home, shell)) {
        report(&format!("the user \"{}\"", printable(name)), reason);
        return Ok(None);
    }
    let uid = user.uid.to_string();
    let gid = user.gid.to_string();
    let fields = [
        name,
        NO_PASSWORD,
        uid.as_bytes(),
        gid.as_bytes(),
        gecos,
        home,
        shell,
    ];
    Ok(Some(fields.join(&b':')))
}

/// The group's line, or `None` if it is left out.
fn group_line(record: Record) -> Result<Option<Vec<u8>>, Damaged> {
    let group = record.group()?;
    let name = record.name();
    if let Err(reason) = check_name(name) {
        report(&format!("the group \"{}\"", printable(name)), reason);
        return Ok(None);
    }
    let mut members = Vec::new();
    for start in group.members() {
        let member = record.string(start?);
        match check_member(member) {
            Ok(()) => members.push(member),
            Err(reason) => {
                let what = format!(
                    "the member \"{}\" of {}",
                    printable(member),
                    printable(name)
                );
                report(&what, reason);
            }
        }
    }
    let gid = group.gid.to_string();
    let members = members.join(&b',');
    Ok(Some(
        [name, NO_PASSWORD, gid.as_bytes(), &members].join(&b':'),
    ))
}

fn report(what: &str, reason: &str) {
    let _ = writeln!(
        io::stderr(),
        "nsswarm: left out {what}: {reason}; correct it in the directory"
    );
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
    if [gecos, home, shell]
        .iter()
        .any(|field| field.contains(&b'\r'))
    {
        Err("a field holds a carriage return")
    } else if String::from_utf8_lossy(shell).ends_with(char::is_whitespace) {
        Err("the shell ends with a space")
    } else {
        Ok(())
    }
}
