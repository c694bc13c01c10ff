//! Which entries become users, and with what fields.

use std::borrow::Cow;

use nsswarm_proto::Part;
use nsswarm_proto::snapshot::{NewUser, Writer};

use super::findings::Findings;
use super::judge::{self, Judge, Name, SourceJudge};
use super::settle::{Account, add_forms, name_all, name_one, settle};
use crate::config::Accounts;
use crate::entries::{self, Body, NO_AGEING, Packed};
use crate::two_threads;

const DEFAULT_HOME: &str = "/home/%u";
const DEFAULT_SHELL: &str = "/bin/bash";

pub(crate) type Admitted<'a> = Account<'a, Ties<'a>>;

/// What puts a user in groups, besides their names and their DN.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ties<'a> {
    /// With `private_groups`, the directory's primary group, which becomes one of the others.
    pub displaced_gid: Option<u32>,
    /// Whether the user gets a private group, unless the directory has one in its way.
    pub wants_private_group: bool,
    pub primary_sid: &'a [u8],
    /// Where an override has renamed the user, the name by which their source's groups list them.
    pub original_name: Option<&'a [u8]>,
}

/// An admitted user with all their fields. One is made at a time, since all at once would take too
/// much memory.
pub(crate) struct User<'a> {
    pub entry: Packed<'a>,
    pub name: &'a [u8],
    pub aliases: &'a [Name<'a>],
    pub uid: u32,
    /// The entry as the directory has it.
    pub raw: entries::User<'a>,
    /// The password hash, if one is served.
    pub password: Option<&'a [u8]>,
    /// The numbers of the user's shadow record, if they have one.
    pub ageing: Option<[i64; 7]>,
    fields: Fields<'a>,
}

/// The fields of a passwd line after the uid, as they are served.
struct Fields<'a> {
    gid: u32,
    displaced_gid: Option<u32>,
    overridden_gid: Option<u32>,
    gecos: Cow<'a, [u8]>,
    home: Cow<'a, [u8]>,
    shell: &'a [u8],
}

/// The users among `entries`, in the order of enumeration.
pub(crate) fn admit<'a>(
    entries: &[Packed<'a>],
    judge: &Judge<'a>,
    findings: &mut Findings,
) -> Vec<Admitted<'a>> {
    let admit_each = |entries: &[Packed<'a>], capacity, findings: &mut Findings| {
        let mut users = Vec::with_capacity(capacity);
        for &entry in entries {
            match admit_one(entry, judge.of(entry), findings) {
                Ok(user) => users.extend(user),
                Err(why) => findings.report(entry, why),
            }
        }
        users
    };
    let (first_half, second_half) = entries.split_at(entries.len() / 2);
    let mut later_findings = Findings::default();
    let (mut users, later_users) = two_threads::join(
        entries.len(),
        || admit_each(first_half, entries.len(), findings),
        || admit_each(second_half, second_half.len(), &mut later_findings),
    );
    users.extend(later_users);
    findings.append(later_findings);
    settle(&mut users, "uid", |it| it.serve_clashes, judge, findings);
    name_all(&mut users, judge, findings);
    users
}

/// A user whom an earlier build had nothing to report of, with only what a member list needs.
/// `None` if the site excludes them.
pub(super) fn bystander<'a>(entry: Packed<'a>, judge: &Judge) -> Option<Admitted<'a>> {
    let spelled =
        |name| Some(judge.spelling(name)).filter(|name| !judge.of(entry).excludes_user(name));
    let (name, aliases) = entry.names();
    let mut ties = Ties::default();
    if judge.has_token_groups || !aliases.is_empty() {
        let raw = entry.user()?;
        (ties.primary_sid, ties.original_name) = (raw.primary_sid, raw.original_name);
    }
    let mut user = Account::new(entry, 0, spelled(name)?, 0, ties);
    user.aliases.extend(aliases.into_iter().filter_map(spelled));
    name_one(&mut user, judge).ok()?;
    add_forms(&mut user, judge, |_| true);
    Some(user)
}

/// Whether the entry is a user who is served, unless another has their name or their uid.
pub(super) fn is_servable(entry: Packed, judge: &SourceJudge) -> bool {
    matches!(
        admit_one(entry, judge, &mut Findings::default()),
        Ok(Some(_))
    )
}

/// `None` for a user whom the site excludes, which needs no report.
fn admit_one<'a>(
    entry: Packed<'a>,
    judge: &SourceJudge<'a>,
    findings: &mut Findings,
) -> Result<Option<Admitted<'a>>, String> {
    let decoded = entry.decode();
    let Body::User(raw) = decoded.body else {
        return Ok(None);
    };
    if judge.excludes_user(&judge.spelling(raw.name)) {
        return Ok(None);
    }
    let name = judge.name(raw.name)?;
    let id = judge.id("uid", raw.uid)?;
    let settings = judge.accounts;
    if id < settings.min_uid {
        return Err(format!("uid {id} is below min_uid; lower that to serve it"));
    }
    let fields = Fields::of(&raw, id, judge)?;
    let is_hybrid = settings.hybrid_private_groups && fields.gid == id;
    let detail = Ties {
        displaced_gid: fields.displaced_gid,
        wants_private_group: settings.private_groups || is_hybrid,
        primary_sid: raw.primary_sid,
        original_name: raw.original_name,
    };
    let mut user = Account::new(entry, decoded.rank, name, id, detail);
    user.aliases = judge.aliases(&raw.aliases, entry, findings);
    user.aliases.retain(|alias| !judge.excludes_user(alias));
    Ok(Some(user))
}

impl<'a> User<'a> {
    pub(crate) fn new(admitted: &'a Admitted<'a>, judge: &Judge<'a>) -> Self {
        let raw = admitted.entry.user().expect("an admitted entry is a user");
        let judge = judge.of(admitted.entry);
        let fields = Fields::of(&raw, admitted.id, judge).expect("`admit` checked the fields");
        let mut password = None;
        let mut ageing = None;
        if judge.accounts.shadow {
            let hash = admitted.entry.password();
            if !hash.is_empty() && judge::is_clean(hash) {
                password = Some(hash);
                ageing = Some(NO_AGEING);
            }
            ageing = raw.ageing.or(ageing);
        }
        Self {
            entry: admitted.entry,
            name: admitted.served_name(),
            aliases: admitted.served_aliases(),
            uid: admitted.id,
            raw,
            password,
            ageing,
            fields,
        }
    }

    /// The primary gid that `override_gid` has taken the place of.
    pub(crate) fn overridden_gid(&self) -> Option<u32> {
        self.fields.overridden_gid
    }

    /// Lets the user's aliases find the record that was last written into `part`.
    pub(crate) fn write_aliases(&self, part: Part, writer: &mut Writer) {
        for alias in self.aliases {
            writer.alias(alias, part);
        }
    }
}

/// Writes the user's passwd record.
pub(crate) fn write(user: &User, _judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    let part = writer.user(&NewUser {
        name: user.name,
        shadowed: user.ageing.is_some(),
        uid: user.uid,
        gid: user.fields.gid,
        gecos: &user.fields.gecos,
        home: &user.fields.home,
        shell: user.fields.shell,
    });
    user.write_aliases(part, writer);
}

impl<'a> Fields<'a> {
    fn of(raw: &entries::User<'a>, uid: u32, judge: &SourceJudge<'a>) -> Result<Self, String> {
        let settings = judge.accounts;
        let (gid, displaced_gid) = match judge.id("gid", raw.gid) {
            own if settings.private_groups => (uid, own.ok().filter(|&gid| gid != uid)),
            own => match settings.override_gid {
                Some(forced) if raw.gid.is_empty() => (forced, None),
                _ => (own?, None),
            },
        };
        let overridden_gid = settings.override_gid.and(Some(gid));
        let gid = settings.override_gid.unwrap_or(gid);
        let mut gecos = Cow::Borrowed(raw.gecos);
        if !judge::is_clean(raw.gecos) {
            let cleaned = |&byte: &u8| if judge::is_clean(&[byte]) { byte } else { b' ' };
            gecos = raw.gecos.iter().map(cleaned).collect();
        }
        let own = raw.home.unwrap_or_default();
        let (forced, default) = (&settings.override_home, &settings.default_home);
        let home = match site_value(raw.home, forced, default, DEFAULT_HOME) {
            None if !judge.rules.expand_homes => Cow::Borrowed(own),
            pattern => expand(pattern.unwrap_or(own), &settings.cased(raw.name), uid, own),
        };
        let (forced, default) = (&settings.override_shell, &settings.default_shell);
        let shell = site_value(raw.shell, forced, default, DEFAULT_SHELL)
            .unwrap_or_else(|| settings.mapped_shell(raw.shell.unwrap_or_default()));
        Ok(Self {
            gid,
            displaced_gid,
            overridden_gid,
            gecos: judge::field("gecos", gecos)?,
            home: judge::field("home", home)?,
            shell: judge::field("shell", shell)?,
        })
    }
}

/// Each field of the user that a setting decides, with that setting's key.
pub(super) fn settings_behind(
    raw: &entries::User,
    settings: &Accounts,
) -> Vec<(&'static str, &'static str)> {
    let is_default = |own, default| site_value(own, &None, default, "").is_some();
    let shell = raw.shell.unwrap_or_default();
    // Of two for one field, the later wins.
    let all = [
        ("gid", "private_groups", settings.private_groups),
        ("gid", "override_gid", settings.override_gid.is_some()),
        (
            "home",
            "default_home",
            is_default(raw.home, &settings.default_home),
        ),
        ("home", "override_home", settings.override_home.is_some()),
        ("shell", "shell_map", settings.mapped_shell(shell) != shell),
        (
            "shell",
            "default_shell",
            is_default(raw.shell, &settings.default_shell),
        ),
        ("shell", "override_shell", settings.override_shell.is_some()),
    ];
    let in_force = all.into_iter().filter(|&(.., applies)| applies);
    in_force.map(|(field, key, _)| (field, key)).collect()
}

/// The value that takes the place of an entry's `own`, if one does. An empty field of a passwd line
/// has a meaning of its own, so it is kept unless the site sets a default.
fn site_value<'a>(
    own: Option<&[u8]>,
    forced: &'a Option<String>,
    default: &'a Option<String>,
    usual: &'a str,
) -> Option<&'a [u8]> {
    match (forced, own, default) {
        (Some(value), _, _) | (None, None | Some([]), Some(value)) => Some(value.as_bytes()),
        (None, Some(_), _) => None,
        (None, None, None) => Some(usual.as_bytes()),
    }
}

/// sssd's sequences: `%u` name, `%U` uid, `%l` the name's first letter, `%o` the directory's own
/// value, `%h` that in lower case, and `%%`.
fn expand<'a>(pattern: &'a [u8], name: &[u8], uid: u32, own: &[u8]) -> Cow<'a, [u8]> {
    if !pattern.contains(&b'%') {
        return Cow::Borrowed(pattern);
    }
    let first_chunk = name.utf8_chunks().next();
    let first_letter = first_chunk.and_then(|chunk| chunk.valid().chars().next());
    let mut home = Vec::new();
    let mut rest = pattern;
    while let Some(&byte) = rest.first() {
        let mut taken = 2;
        match rest {
            [b'%', b'u', ..] => home.extend(name),
            [b'%', b'U', ..] => home.extend(uid.to_string().bytes()),
            [b'%', b'l', ..] => home.extend(&name[..first_letter.map_or(1, char::len_utf8)]),
            [b'%', b'o', ..] => home.extend(own),
            [b'%', b'h', ..] => match str::from_utf8(own) {
                Ok(text) => home.extend(text.to_lowercase().bytes()),
                Err(_) => home.extend(own.to_ascii_lowercase()),
            },
            [b'%', b'%', ..] => home.push(b'%'),
            _ => {
                home.push(byte);
                taken = 1;
            }
        }
        rest = &rest[taken..];
    }
    Cow::Owned(home)
}
