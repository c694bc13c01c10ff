//! One file of the cluster's own accounts: its keys, and the checks that need no other file.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use toml::value::{Datetime, Offset};

use super::document::{self, Document};
use super::hints::ANY_NAME;
use super::values::invalid;
use crate::kinds::ssh_keys;
use crate::tables::judge;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SiteFile {
    pub users: BTreeMap<String, SiteUser>,
    pub groups: BTreeMap<String, SiteGroup>,
    pub overrides: BTreeMap<String, UserOverride>,
    pub group_overrides: BTreeMap<String, GroupOverride>,
    /// The line of each account, by its table and its name.
    #[serde(skip)]
    lines: BTreeMap<(&'static str, String), usize>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct SiteUser {
    pub uid: u32,
    pub gid: u32,
    #[serde(default)]
    pub gecos: String,
    pub home: Option<String>,
    pub shell: Option<String>,
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    /// Logins are refused from this time on, in seconds since 1970.
    #[serde(default, deserialize_with = "time")]
    pub expires: Option<i64>,
    pub subid_start: Option<u32>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SiteGroup {
    /// Absent: the members are added to the directory's group of that name.
    pub gid: Option<u32>,
    pub members: Vec<String>,
    pub member_groups: Vec<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct UserOverride {
    /// The source whose user it changes. Absent: the first that has the name.
    pub source: Option<String>,
    pub name: Option<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub gecos: Option<String>,
    pub home: Option<String>,
    pub shell: Option<String>,
    /// They are added to the directory's.
    pub ssh_keys: Vec<String>,
    pub subid_start: Option<u32>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct GroupOverride {
    pub source: Option<String>,
    pub name: Option<String>,
    pub gid: Option<u32>,
}

/// Checks the values of one account, and blames their lines.
struct Checker<'a> {
    document: &'a Document<'a>,
    table: &'static str,
    name: &'a str,
}

impl SiteFile {
    /// The file is in UTF-8, or in UTF-16 with a byte-order mark. An error begins with the number of
    /// the line at fault.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let text = document::text_of(bytes)?;
        let document = Document::parse(&text)?;
        let mut file: Self = document.read(&json!({
            "users": { ANY_NAME: SiteUser::default() },
            "groups": { ANY_NAME: SiteGroup::default() },
            "overrides": { ANY_NAME: UserOverride::default() },
            "group_overrides": { ANY_NAME: GroupOverride::default() },
        }))?;
        let mut lines = BTreeMap::new();
        let mut checker = |table, name| {
            let checker = Checker {
                document: &document,
                table,
                name,
            };
            lines.insert((table, name.to_owned()), document.find(&[table, name]).0);
            checker.names(None, [name]).map(|()| checker)
        };
        for (name, user) in &file.users {
            let check = checker("users", name)?;
            check.ids([("uid", Some(user.uid)), ("gid", Some(user.gid))])?;
            check.fields(Some(&user.gecos), user.home.as_ref(), user.shell.as_ref())?;
            check.keys(&user.ssh_keys)?;
        }
        for (name, group) in &file.groups {
            let check = checker("groups", name)?;
            check.ids([("gid", group.gid)])?;
            check.names(Some("members"), &group.members)?;
            check.names(Some("member_groups"), &group.member_groups)?;
        }
        for (name, change) in &file.overrides {
            let check = checker("overrides", name)?;
            check.names(Some("name"), &change.name)?;
            check.ids([("uid", change.uid), ("gid", change.gid)])?;
            check.fields(
                change.gecos.as_ref(),
                change.home.as_ref(),
                change.shell.as_ref(),
            )?;
            check.keys(&change.ssh_keys)?;
            if change.ssh_keys.is_empty()
                && document.find(&["overrides", name, "ssh_keys"]).1.is_some()
            {
                let cure = "is empty, but an override only adds keys; remove it, and block the user if need be";
                return Err(check.fault(Some("ssh_keys"), cure));
            }
        }
        for (name, change) in &file.group_overrides {
            let check = checker("group_overrides", name)?;
            check.names(Some("name"), &change.name)?;
            check.ids([("gid", change.gid)])?;
        }
        file.lines = lines;
        Ok(file)
    }

    /// The line at which an account of this table begins.
    pub fn line(&self, table: &'static str, name: &str) -> usize {
        self.lines[&(table, name.to_owned())]
    }
}

impl Checker<'_> {
    fn fault(&self, key: Option<&str>, complaint: &str) -> anyhow::Error {
        let path = Vec::from_iter([self.table, self.name].into_iter().chain(key));
        self.document
            .locate_at(&path, invalid(&path.join("."), complaint))
    }

    fn names(
        &self,
        key: Option<&str>,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        for name in names {
            let name = name.as_ref();
            let is_odd = |letter: char| letter.is_control() || ":,".contains(letter);
            if name == "root" {
                return Err(self.fault(
                    key,
                    "names root, which only /etc/passwd and /etc/group may have; remove it",
                ));
            }
            if name.is_empty()
                || name.trim() != name
                || name.contains(is_odd)
                || name.starts_with(['+', '-'])
            {
                let complaint = format!(
                    "has {name:?}, which no account can be called; write each name by itself, as `getent` prints it"
                );
                return Err(self.fault(key, &complaint));
            }
        }
        Ok(())
    }

    fn ids(&self, ids: impl IntoIterator<Item = (&'static str, Option<u32>)>) -> Result<()> {
        for (key, id) in ids {
            if !id.is_none_or(nsswarm_proto::is_servable_id) {
                return Err(self.fault(
                    Some(key),
                    "must be from 1 to 4294967294, since no other id is ever served",
                ));
            }
        }
        Ok(())
    }

    fn fields(
        &self,
        gecos: Option<&String>,
        home: Option<&String>,
        shell: Option<&String>,
    ) -> Result<()> {
        for (key, value) in [("gecos", gecos), ("home", home), ("shell", shell)] {
            let Some(value) = value else {
                continue;
            };
            if judge::field(key, value).is_err() {
                return Err(self.fault(
                    Some(key),
                    "cannot stand in a passwd line; remove the colon or the line break",
                ));
            }
            if key != "gecos" && !value.starts_with(['/', '%']) {
                return Err(self.fault(Some(key), "is no absolute path; begin it with /"));
            }
        }
        Ok(())
    }

    fn keys(&self, keys: &[String]) -> Result<()> {
        if keys
            .iter()
            .all(|key| ssh_keys::check(key.as_bytes()).is_ok())
        {
            return Ok(());
        }
        let cure =
            "holds something that is no key; give the whole line of each .pub file, in quotes";
        Err(self.fault(Some("ssh_keys"), cure))
    }
}

/// A date, or a date and a time, in quotes or without. Without an offset it is in UTC.
fn time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i64>, D::Error> {
    let written = match toml::Value::deserialize(input)? {
        toml::Value::Datetime(time) => Some(time),
        toml::Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    let complaint = "not a date; write one such as 2031-06-30, or 2031-06-30T18:00:00+02:00";
    written
        .and_then(seconds)
        .map(Some)
        .ok_or_else(|| D::Error::custom(complaint))
}

fn seconds(written: Datetime) -> Option<i64> {
    let midnight = humantime::parse_rfc3339(&format!("{}T00:00:00Z", written.date?)).ok()?;
    let mut seconds = midnight
        .duration_since(std::time::UNIX_EPOCH)
        .ok()?
        .as_secs()
        .cast_signed();
    if let Some(time) = written.time {
        seconds += i64::from(time.hour) * 3600 + i64::from(time.minute) * 60;
        seconds += i64::from(time.second);
    }
    if let Some(Offset::Custom { minutes }) = written.offset {
        seconds -= i64::from(minutes) * 60;
    }
    Some(seconds)
}
