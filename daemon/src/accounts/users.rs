//! Which entries become users, and with what fields.

use std::borrow::Cow;

use super::Findings;
use super::fields::{self, Account, Judge, Name};
use crate::source::entries::{self, Body, Entry};

const DEFAULT_HOME: &str = "/home/%u";
const DEFAULT_SHELL: &str = "/bin/bash";

pub type User<'a> = Account<'a, Detail<'a>>;

pub struct Detail<'a> {
    pub gid: u32,
    /// With `private_groups`, the directory's primary group, which becomes one of the others.
    pub displaced_gid: Option<u32>,
    pub gecos: Cow<'a, [u8]>,
    pub home: Cow<'a, [u8]>,
    pub shell: &'a [u8],
    pub ageing: Option<[i64; 7]>,
    pub primary_sid: &'a [u8],
}

pub fn admit<'a>(entries: &'a [Entry<'a>], judge: &Judge<'a>, findings: &mut Findings) -> Vec<User<'a>> {
    let mut users = Vec::new();
    for entry in entries {
        let Body::User(raw) = &entry.body else { continue };
        if judge.excludes_user(&judge.spelling(raw.name)) {
            continue;
        }
        match check(raw, judge) {
            Ok((name, id, detail)) => {
                let mut aliases = judge.aliases(&raw.aliases, entry, findings);
                aliases.retain(|alias| !judge.excludes_user(alias));
                users.push(User { entry, name, aliases, id, detail });
            }
            Err(why) => findings.report(entry, why),
        }
    }
    fields::settle(&mut users, "uid", findings);
    users
}

fn check<'a>(raw: &entries::User<'a>, judge: &Judge<'a>) -> Result<(Name<'a>, u32, Detail<'a>), String> {
    let settings = &judge.rules.accounts;
    let (name, uid) = (judge.name(raw.name)?, judge.id("uid", raw.uid)?);
    let (gid, displaced_gid) = match judge.id("gid", raw.gid) {
        own if settings.private_groups => (uid, own.ok().filter(|&gid| gid != uid)),
        own => (own?, None),
    };
    let gecos = if fields::is_clean(raw.gecos) {
        Cow::Borrowed(raw.gecos)
    } else {
        raw.gecos.iter().map(|&byte| if fields::is_clean(&[byte]) { byte } else { b' ' }).collect()
    };
    let home = match choose(raw.home, &settings.override_home, &settings.default_home, DEFAULT_HOME) {
        Choice::Own(home) if !judge.rules.expand_homes => Cow::Borrowed(home),
        Choice::Own(pattern) | Choice::Setting(pattern) => expand(pattern, &name, uid, raw.home.unwrap_or_default()),
    };
    let (Choice::Own(shell) | Choice::Setting(shell)) =
        choose(raw.shell, &settings.override_shell, &settings.default_shell, DEFAULT_SHELL);
    let detail = Detail {
        gid,
        displaced_gid,
        gecos: fields::field("gecos", gecos)?,
        home: fields::field("home", home)?,
        shell: fields::field("shell", shell)?,
        ageing: raw.ageing,
        primary_sid: raw.primary_sid,
    };
    Ok((name, uid, detail))
}

enum Choice<'a> {
    Own(&'a [u8]),
    Setting(&'a [u8]),
}

/// An empty field of a passwd line has a meaning of its own, so it is kept unless the site sets a default.
fn choose<'a>(
    own: Option<&'a [u8]>,
    forced: &'a Option<String>,
    default: &'a Option<String>,
    usual: &'a str,
) -> Choice<'a> {
    match (forced, own, default) {
        (Some(setting), _, _) | (None, None | Some([]), Some(setting)) => Choice::Setting(setting.as_bytes()),
        (None, Some(own), _) => Choice::Own(own),
        (None, None, None) => Choice::Setting(usual.as_bytes()),
    }
}

/// sssd's sequences: `%u` name, `%U` uid, `%l` the name's first letter, `%o` the directory's own value, `%%`.
fn expand<'a>(pattern: &'a [u8], name: &[u8], uid: u32, own: &[u8]) -> Cow<'a, [u8]> {
    if !pattern.contains(&b'%') {
        return Cow::Borrowed(pattern);
    }
    let first_letter = name.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    let (mut home, mut rest) = (Vec::new(), pattern);
    while let Some(&byte) = rest.first() {
        let mut taken = 2;
        match rest {
            [b'%', b'u', ..] => home.extend(name),
            [b'%', b'U', ..] => home.extend(uid.to_string().bytes()),
            [b'%', b'l', ..] => home.extend(&name[..first_letter.map_or(1, char::len_utf8)]),
            [b'%', b'o', ..] => home.extend(own),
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
