//! The `map` lines of nslcd.conf.

use crate::import::options::Options;
use crate::import::{NewConfig, Note};

const ATTRIBUTES: [(&str, &str); 11] = [
    ("map passwd uid", "source.users.attributes.name"),
    ("map passwd uidnumber", "source.users.attributes.uid"),
    ("map passwd gidnumber", "source.users.attributes.gid"),
    ("map passwd gecos", "source.users.attributes.gecos"),
    ("map group cn", "source.groups.attributes.name"),
    ("map group gidnumber", "source.groups.attributes.gid"),
    (
        "map group memberuid",
        "source.groups.attributes.member_name",
    ),
    ("map group member", "source.groups.attributes.member_dn"),
    ("map netgroup cn", "source.netgroups.attributes.name"),
    (
        "map netgroup nisnetgrouptriple",
        "source.netgroups.attributes.triple",
    ),
    (
        "map netgroup membernisnetgroup",
        "source.netgroups.attributes.member",
    ),
];

/// The forms of nslcd's attribute expressions that we can follow.
enum Mapping<'a> {
    Attribute(&'a str),
    /// `"${attribute:-otherwise}"`
    Either(&'a str, &'a str),
    Text(&'a str),
}

impl<'a> Mapping<'a> {
    fn parse(value: &'a str) -> Self {
        let Some(text) = value
            .strip_prefix('"')
            .and_then(|text| text.strip_suffix('"'))
        else {
            return Self::Attribute(value);
        };
        let is_name = |word: &str| {
            !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric())
        };
        let inner = text
            .strip_prefix("${")
            .and_then(|text| text.strip_suffix('}'))
            .or(text.strip_prefix('$'));
        match inner.map(|inner| (inner, inner.split_once(":-"))) {
            Some((name, None)) if is_name(name) => Self::Attribute(name),
            Some((_, Some((name, otherwise)))) if is_name(name) => Self::Either(name, otherwise),
            _ => Self::Text(text),
        }
    }
}

pub(crate) fn import(options: &mut Options, new: &mut NewConfig) -> anyhow::Result<()> {
    const NO_EXPRESSION: &str = "nsswarm has no equivalent of this expression";
    new.set("source.groups.attributes.member_dn", "member");
    for (option, key) in ATTRIBUTES {
        let Some(value) = options.text(option)? else {
            continue;
        };
        match Mapping::parse(&value) {
            Mapping::Attribute(name) if name.to_ascii_lowercase().starts_with("objectsid:") => {
                let cure = "ids come from SIDs only with the schema ad and id_mapping; to get nslcd's, set \
                    default_domain_sid under [source.id_ranges], and min to the offset";
                new.note(Note::Ids, option, cure);
            }
            Mapping::Attribute(name) | Mapping::Either(name, "$cn" | "${cn}") => new.set(key, name),
            Mapping::Text("") if option.starts_with("map group member") => new.set(key, ""),
            Mapping::Text(gid)
                if option == "map passwd gidnumber" && gid.parse::<u32>().is_ok() =>
            {
                new.set("accounts.override_gid", gid.parse::<i64>()?);
            }
            _ if option.ends_with("idnumber") => new.note(Note::Ids, option, NO_EXPRESSION),
            _ => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }

    let name = name_attribute(new);
    let uid = new.text("source.users.attributes.uid");
    let uid = uid.unwrap_or("uidNumber").to_owned();
    for (option, field) in [
        ("map passwd homedirectory", "home"),
        ("map passwd loginshell", "shell"),
    ] {
        // nslcd leaves a missing field empty.
        new.set(&format!("accounts.default_{field}"), "");
        let Some(value) = options.text(option)? else {
            continue;
        };
        let (attribute, fixed) = match Mapping::parse(&value) {
            Mapping::Attribute(attribute) => (Some(attribute), None),
            Mapping::Either(attribute, otherwise) => {
                (Some(attribute), Some(("default", otherwise)))
            }
            Mapping::Text(text) => (None, Some(("override", text))),
        };
        new.set_some(&format!("source.users.attributes.{field}"), attribute);
        if let Some((kind, text)) = fixed {
            let template = if field == "home" {
                home_template(text, &name, &uid)
            } else {
                Some(text.to_owned())
            };
            match template.filter(|template| !template.contains(['$', '\\'])) {
                Some(template) => new.set(&format!("accounts.{kind}_{field}"), template),
                None => new.note(Note::Lost, option, NO_EXPRESSION),
            }
        }
    }

    for option in ["map passwd userpassword", "map shadow userpassword"] {
        let Some(value) = options.text(option)? else {
            continue;
        };
        match Mapping::parse(&value.replace(r"#{crypt\}", "").replace(r"#{CRYPT\}", "")) {
            Mapping::Attribute(name) => new.set("source.users.attributes.password", name),
            Mapping::Text("*" | "x") => {}
            _ => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }
    if let Some(value) = options
        .text("map shadow uid")?
        .filter(|value| !value.eq_ignore_ascii_case(&name))
    {
        new.note(
            Note::Lost,
            format!("map shadow uid {value}"),
            "a shadow record has its user's name",
        );
    }
    Ok(())
}

/// The attribute that holds a user's name.
pub(crate) fn name_attribute(new: &NewConfig) -> String {
    let attribute = new.text("source.users.attributes.name");
    attribute.unwrap_or("uid").to_owned()
}

/// Turns `$attribute` and `${attribute}` into `%u` and `%U`, where they are the user's name and
/// uid.
fn home_template(text: &str, name: &str, uid: &str) -> Option<String> {
    let text = text.replace('%', "%%");
    let mut pieces = text.split('$');
    let mut template = pieces.next()?.to_owned();
    for piece in pieces {
        let (attribute, rest) = match piece.strip_prefix('{') {
            Some(opened) => opened.split_once('}')?,
            None => piece.split_at(
                piece
                    .find(|letter: char| !letter.is_ascii_alphanumeric())
                    .unwrap_or(piece.len()),
            ),
        };
        let codes = [
            (name.to_owned(), "%u"),
            (uid.to_owned(), "%U"),
            (format!("{name}:0:1"), "%l"),
        ];
        template.extend([
            codes
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(attribute))?
                .1,
            rest,
        ]);
    }
    Some(template)
}
