//! Lists what a directory holds, also outside the configured bases and filters. `verify` and
//! `enable` choose from it which accounts to compare with the old tool.

use std::collections::BTreeSet;
use std::time::Duration;

use nsswarm_core::config::{self, Config};
use nsswarm_core::entries::{Entries, EntryKind};
use nsswarm_core::{Failure, Fault};

use super::bases::Found;
use super::schema::{Class, Schema};
use super::session::{Each, Session};
use super::{Directory, Result, dn, filter};
use crate::Wanted;
use crate::net::ldap::{Query, Record, Scope};

/// The attributes by which groups usually list their members.
const MEMBERS: [&str; 3] = ["memberUid", "member", "uniqueMember"];
/// A server that has not answered by then is passed over, if there is another.
const PATIENCE: Duration = Duration::from_secs(3);

/// What to list.
#[derive(Clone, Copy)]
pub enum Listing<'a> {
    /// The entries that the configured search finds, each with its attributes and no values.
    Types,
    /// All that look like accounts anywhere in the tree. Each comes with what `Surveyed` has, and
    /// with the values of these attributes.
    Values(&'a [String]),
}

/// An entry that looks like a user, a group or a netgroup.
pub struct Surveyed<'a> {
    pub record: &'a Record,
    /// Its DN in normal form.
    pub dn: Vec<u8>,
    pub names: Vec<&'a [u8]>,
    /// The values, as found, of a group's members, or of a user's SSH keys.
    pub items: Vec<&'a [u8]>,
    /// A user's uid, gid, home and shell, or a group's gid alone.
    pub fields: Vec<Option<&'a [u8]>>,
}

pub struct Survey {
    directory: Directory,
    /// The index of the server that has answered.
    place: usize,
    base: String,
}

impl Survey {
    /// Finds a server that answers. `source` is the one of `node` that has this `config`.
    pub async fn connect(
        config: &config::Ldap,
        source: &config::SourceConfig,
        node: &Config,
    ) -> Result<Self> {
        let wanted = Wanted {
            ssh_keys: source.accounts.ssh_keys,
            ..Wanted::default()
        };
        let directory = Directory::new(config, &wanted, source, node);
        let directory = directory.map_err(|error| Failure::rejected(format!("{error:#}")))?;
        let mut place = 0;
        let mut connection = loop {
            let open = directory.remotes[place].endpoint.open();
            if place + 1 == directory.remotes.len() {
                break open.await?;
            }
            match tokio::time::timeout(PATIENCE, open).await {
                Ok(Ok(connection)) => break connection,
                // A second refused bind could count towards a lockout.
                Ok(Err(failure)) if failure.fault >= Fault::Rejected => return Err(failure),
                _ => place += 1,
            }
        };
        // An anonymous connection has not shown yet that the server answers.
        let base = match (connection.default_base().await, &config.base[..]) {
            (Err(failure), _) if failure.fault < Fault::Rejected => return Err(failure),
            (named, "") => named?,
            (_, base) => base.to_owned(),
        };
        connection.close().await;
        Ok(Self {
            directory,
            place,
            base,
        })
    }

    /// Hands over the entries of one kind. It takes what the server is willing to give,
    /// so the list may be incomplete.
    pub async fn list(
        &self,
        kind: EntryKind,
        listing: Listing<'_>,
        mut each: impl FnMut(Surveyed) + Send,
    ) -> Result<()> {
        let schema = &self.directory.schema;
        let class = match kind {
            EntryKind::Group => Class::Group,
            EntryKind::Netgroup => Class::Netgroup,
            _ => Class::User,
        };
        let known = Entries::default();
        let remote = &self.directory.remotes[self.place];
        let mut session = Session::open(&self.directory, remote, &known).await?;
        session.base.clone_from(&self.base);

        let search = schema.search(class);
        let (items, fields) = attributes(schema, class);
        let mut take = |record: Record| {
            each(Surveyed {
                record: &record,
                dn: dn::normal(&record.dn),
                names: record.values(&search.name).collect(),
                items: items.iter().flat_map(|name| record.values(name)).collect(),
                fields: fields
                    .iter()
                    .map(|name| record.values(name).next())
                    .collect(),
            });
            Ok(())
        };
        let result = match listing {
            Listing::Types => {
                session.connection.types_only = true;
                let mut take = |found: Found| take(found.record);
                session
                    .search_bases(class, &search.filter, &["*", "+"], &mut take)
                    .await
            }
            Listing::Values(wanted) => {
                let mut attributes = BTreeSet::from_iter(wanted.iter().map(String::as_str));
                attributes.extend(items.iter().chain(&fields).chain([&search.name.as_str()]));
                search_tree(&mut session, class, &Vec::from_iter(attributes), &mut take).await
            }
        };
        session.connection.close().await;
        match result {
            Err(failure) if failure.fault < Fault::Rejected => Err(failure),
            // A base for netgroups may well be absent.
            _ => Ok(()),
        }
    }
}

async fn search_tree(
    session: &mut Session<'_>,
    class: Class,
    attributes: &[&str],
    each: Each<'_>,
) -> Result<()> {
    let bases = session.bases(class);
    let filter = wide_filter(&session.directory.schema, class);
    // A server may refuse a search of its whole tree, and allow one of each base.
    for places in [roots(session, &bases).await?, bases] {
        let mut is_complete = !places.is_empty();
        for base in &places {
            let query = Query {
                base,
                scope: Scope::Subtree,
                filter: &filter,
                attributes,
            };
            is_complete &= session.search(query, each).await?.is_complete();
        }
        if is_complete {
            break;
        }
    }
    Ok(())
}

/// The server's naming contexts that hold any of these bases.
async fn roots(session: &mut Session<'_>, bases: &[String]) -> Result<Vec<String>> {
    const CONTEXTS: &str = "namingContexts";
    let root_dse = session.connection.read("", &[CONTEXTS]).await?;
    let mut roots = Vec::new();
    for context in root_dse.iter().flat_map(|entry| entry.values(CONTEXTS)) {
        let normal = dn::normal(context);
        let is_under = |base: &String| dn::is_under(&dn::normal(base.as_bytes()), &normal);
        if bases.iter().any(is_under) {
            roots.push(String::from_utf8_lossy(context).into_owned());
        }
    }
    Ok(roots)
}

/// The configured filter, or the usual object class.
fn wide_filter(schema: &Schema, class: Class) -> String {
    let usual = match (class, schema.is_ad()) {
        (Class::User, true) => "user",
        (Class::User, false) => "posixAccount",
        (Class::Group, true) => "group",
        (Class::Group, false) => "posixGroup",
        _ => "nisNetgroup",
    };
    let usual = filter::equals("objectClass", usual.as_bytes());
    filter::any_of(&[usual, schema.search(class).filter.clone()])
}

/// The attributes behind `Surveyed::items` and `Surveyed::fields`.
fn attributes(schema: &Schema, class: Class) -> (BTreeSet<&str>, Vec<&str>) {
    match class {
        Class::User => {
            let keys = schema.ssh_keys.iter().map(String::as_str);
            let fields = [
                &schema.uid.attribute,
                &schema.user_gid.attribute,
                &schema.home,
                &schema.shell,
            ];
            (keys.collect(), fields.map(String::as_str).into())
        }
        Class::Group => {
            let members = schema.member_name.iter().chain(&schema.member_dn);
            let members = members.map(String::as_str).chain(MEMBERS);
            (members.collect(), vec![&schema.group_gid.attribute])
        }
        _ => Default::default(),
    }
}
