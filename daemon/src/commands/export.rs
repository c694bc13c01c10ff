//! `nsswarm export`.

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

/// Print the directory's accounts as a passwd or group file
///
/// For containers, and for programs that read /etc/passwd themselves. Local accounts are not included, and the
/// password field is always `*`.
#[derive(clap::Args)]
pub struct Args {
    database: Database,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Database {
    Passwd,
    Group,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let data = crate::client::snapshot()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let table = match args.database {
        Database::Passwd => Table::Users,
        Database::Group => Table::Groups,
    };
    for record in data.snapshot().records(table)? {
        out.write_all(&line(args.database, record?)?)?;
        out.write_all(b"\n")?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// An `x` would promise a shadow entry that the reader of the file does not have.
fn line(database: Database, record: Record) -> anyhow::Result<Vec<u8>> {
    let id = record.id().to_string();
    let rest = match database {
        Database::Passwd => {
            let user = record.user()?;
            let [gecos, home, shell] = [user.gecos, user.home, user.shell].map(|start| record.string(start));
            [user.gid.to_string().as_bytes(), gecos, home, shell].join(&b':')
        }
        Database::Group => {
            let members = record.group()?.members().map(|start| start.map(|start| record.string(start)));
            members.collect::<Result<Vec<_>, _>>()?.join(&b',')
        }
    };
    Ok([record.name(), b"*", id.as_bytes(), &rest].join(&b':'))
}
