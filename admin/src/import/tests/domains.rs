//! Several domains, overrides, HBAC, sudo rules and subordinate ids.

use nsswarm_core::Payload;
use nsswarm_core::access::SharedRules;
use nsswarm_core::config::AccessScope;
use nsswarm_core::tables::Rules;
use nsswarm_core::{Edition, Sidecar};
use nsswarm_proto::snapshot::Writer;

use super::*;
use crate::import::overrides::Exports;

const TWO: &str = "[domain/two]\nid_provider = ldap\nldap_uri = ldap://b\nldap_search_base = o=y\n";
const IPA: &str = "[domain/x.org]\nid_provider = ipa\naccess_provider = ipa\n";
const PROXY: &str = "[domain/old]\nid_provider = proxy\nproxy_lib_name = nis\n";
const NODE: &str = "[source]\nkind = 'bundle'\nurls = ['http://h']\npublic_key_files = ['/k']\n";

fn import_all(text: &str, domain: Option<&str>) -> Imported {
    crate::import::import(OldTool::Sssd, text.as_bytes(), domain, &host()).unwrap()
}

fn text_of(imported: &Imported) -> String {
    imported.render("/etc".as_ref())
}

fn whole(imported: &Imported) -> Config {
    Config::parse(&text_of(imported)).unwrap()
}

fn names(text: &str) -> Vec<String> {
    let domains = import_all(text, None).sources.into_iter();
    domains.filter_map(|new| new.domain).collect()
}

/// What each line is about, where the configuration `ours` lacks a rule of `text`.
fn left_over(text: &str, ours: &str, data: Option<&Edition>) -> Vec<String> {
    let theirs = crate::import::sssd::import_each(text.as_bytes(), &host()).unwrap();
    let lines = coverage::uncovered(&theirs, &Config::parse(ours).unwrap(), data);
    let subjects = lines.iter().map(|line| line.split(": ").next().unwrap());
    subjects.map(String::from).collect()
}

/// What a head with this configuration tells its nodes.
fn published(head: &str) -> Edition {
    let mut writer = Writer::new(false);
    SharedRules::of(&Rules::of(&Config::parse(head).unwrap())).write(&mut writer);
    let [snapshot, logins] = [Writer::new(false), writer].map(|it| Payload::of(&it).unwrap());
    Edition::new(snapshot.into(), Default::default())
        .with_sidecar(Sidecar::Logins, Some(logins.into()))
}

fn two_with_rules() -> String {
    format!(
        "{SSSD}access_provider = simple\nsimple_allow_users = ana\n\
         ldap_default_bind_dn = cn=a\nldap_default_authtok = one\n\
         {TWO}access_provider = ldap\nldap_access_filter = (a=b)\nmin_id = 1000\n\
         ldap_default_bind_dn = cn=b\nldap_default_authtok = two\n"
    )
}

#[test]
fn domains_are_taken_in_sssds_order() {
    let listed = format!("{SSSD}{TWO}[domain/idle]\n[sssd]\ndomains = two, lab\n");
    assert_eq!(names(&listed), ["two", "lab"]);
    let reordered = format!("{listed}domain_resolution_order = trusted.org, LAB\n");
    assert_eq!(names(&reordered), ["lab", "two"]);
    assert_eq!(
        names(&format!("{listed}[domain/two]\nenabled = false\n")),
        ["lab"]
    );
    let enabled = format!("{SSSD}enabled = true\n{TWO}[sssd]\ndomains = two\n");
    assert_eq!(names(&enabled), ["two", "lab"]);

    let chosen = import_all(&listed, Some("LAB"));
    assert!(text_of(&chosen).contains("\n[source]\n"));
    assert_eq!(named(&chosen.sources[0], Note::Lost), ["[domain/two]"]);
    let error = refusal(&listed, Some("three"));
    assert!(error.ends_with("(its domains: lab, two, idle)"), "{error}");
}

#[test]
fn each_domain_has_its_own_settings_password_and_rule() {
    let imported = import_all(&two_with_rules(), None);
    let config = whole(&imported);
    let [lab, two] = &config.sources[..2] else {
        unreachable!()
    };
    assert_eq!([&lab.name, &two.name], ["lab", "two"]);
    assert_eq!([lab.accounts.min_id, two.accounts.min_id], [1, 1000]);
    assert_eq!(two.accounts.other_name_formats, ["%u@two"]);
    assert!(config.access.allow_users.is_empty() && config.access.scope == AccessScope::Host);
    assert_eq!(config.access.by_source["lab"].allow_users, ["ana"]);
    assert_eq!(config.access.filter_for(lab), None);
    assert_eq!(config.access.filter_for(two).unwrap(), "(a=b)");

    let files = imported.password_files("/etc".as_ref());
    assert_eq!(files[1].path.to_str(), Some("/etc/bind-password-two"));
    assert_eq!(files[1].password, Some(&b"two"[..]));
    assert!(text_of(&imported).contains("\"/etc/bind-password-lab\""));
}

#[test]
fn a_domains_name_is_made_fit_for_a_source() {
    let text = SSSD.replace("lab", "site") + &TWO.replace("two", "my lab");
    let config = whole(&import_all(&text, None));
    let names = Vec::from_iter(config.directories().map(|it| &it.name));
    assert_eq!(names, ["site-domain", "my_lab"]);
    let clash = SSSD.replace("lab", "a_b") + &TWO.replace("two", "a b");
    assert!(import_all(&clash, None).has_notes(Note::Missing));
}

#[test]
fn no_domain_is_taken_from_behind_one_that_cannot_be_imported() {
    let text = format!("{SSSD}{PROXY}{TWO}");
    assert_eq!(names(&text), ["lab"]);
    let lost = named(&import_all(&text, None).sources[0], Note::Lost).join(" ");
    assert_eq!(lost, "[domain/old] [domain/two]");
    let files = "[domain/old]\nid_provider = files\n";
    assert_eq!(names(&format!("{files}{SSSD}{TWO}")), ["lab", "two"]);
    for first in [
        PROXY.to_owned(),
        format!("{files}passwd_files = /etc/more\n"),
    ] {
        let error = refusal(&format!("{first}{SSSD}"), None);
        assert!(error.starts_with("the domain old comes first"), "{error}");
    }
}

#[test]
fn each_source_is_held_to_its_own_domain() {
    let text = two_with_rules();
    let ours = text_of(&import_all(&text, None));
    assert_eq!(left_over(&text, &ours, None), [""; 0]);
    let without_filter = ours.replace("filter = \"(a=b)\"", "");
    let left = left_over(&text, &without_filter, None);
    assert_eq!(left, ["[domain/two] ldap_access_filter"]);
    let wider = ours.replace("[\"ana\"]", "[\"ana\", \"bob\"]");
    assert_eq!(
        left_over(&text, &wider, None),
        ["[domain/lab] simple_allow_users"]
    );

    let swapped = format!("{text}[sssd]\ndomains = two, lab\n");
    assert_eq!(left_over(&swapped, &ours, None), ["[domain/two]"]);
    assert_eq!(left_over(&format!("{text}{PROXY}"), &ours, None), [""; 0]);
    assert!(left_over(&format!("{PROXY}{text}"), &ours, None).contains(&"[domain/old]".into()));
    let unnamed = ours.replace("name = \"two\"", "name = \"other\"");
    assert_eq!(left_over(&text, &unnamed, None), [""; 0]);
    let only_second = text_of(&import_all(&text, Some("two")));
    assert!(!left_over(&text, &only_second, None).is_empty());
}

#[test]
fn a_bundle_node_is_held_to_the_rules_that_its_head_shares() {
    let text = two_with_rules();
    let head = text_of(&import_all(&text, None));
    assert_eq!(left_over(&text, NODE, Some(&published(&head))).len(), 2);
    let for_fleet = published(&head.replace("\"host\"", "\"fleet\""));
    assert_eq!(left_over(&text, NODE, Some(&for_fleet)), [""; 0]);
}

#[test]
fn hbac_covers_sssds_only_for_the_same_host_and_the_usual_options() {
    let table = "
        ipa_hostname = node1                               => nothing
        ipa_hostname = enrolled.x.org                      => nothing
        ipa_access_order = expire                          => nothing
        ipa_access_order = expire, pwd_expire_policy_warn  => ipa_access_order
        ipa_hbac_support_srchost = true                    => ipa_hbac_support_srchost
        ipa_hbac_search_base = cn=other,dc=x,dc=org        => ipa_hbac_search_base";
    for (line, expected) in cases(table) {
        let text = format!("{IPA}{line}");
        let left = left_over(&text, &text_of(&import_all(&text, None)), None);
        assert_eq!(left, expected.as_slice(), "{line}");
    }

    let head = text_of(&import_all(IPA, None));
    let without = head.replace("hbac = true", "");
    assert_eq!(left_over(IPA, &without, None), ["access_provider ipa"]);
    let as_another = format!("{head}node_name = 'b.x.org'\n");
    assert_eq!(left_over(IPA, &as_another, None), ["ipa_hostname"]);
    let (data, renamed) = (published(&head), format!("{IPA}ipa_hostname = b.x.org\n"));
    assert_eq!(left_over(IPA, NODE, Some(&data)), [""; 0]);
    assert_eq!(left_over(&renamed, NODE, Some(&data)), ["ipa_hostname"]);
    let new = import(&renamed);
    assert_eq!(source(&new).ipa.unwrap().hostname.unwrap(), "b.x.org");
    assert_eq!(config(&new).access.node_name.unwrap(), "b.x.org");
}

#[test]
fn only_a_domain_that_provided_sudo_rules_gives_any() {
    let text = format!(
        "{SSSD}ldap_sudo_search_base = ou=s,o=x?onelevel?(a=b)\nldap_sudorule_user = who\n\
         {TWO}sudo_provider = none\n"
    );
    let mut imported = import_all(&text, None);
    let wanted = OptIns {
        sudo: true,
        subids: true,
        ..OptIns::default()
    };
    imported.choose(wanted).unwrap();
    let config = whole(&imported);
    assert!(config.sudo.is_some() && config.subids.is_some() && config.automount.is_none());
    let gives_rules = |source| nsswarm_source::Wanted::of(source, &config).sudo;
    assert_eq!(
        Vec::from_iter(config.directories().map(gives_rules)),
        [true, false]
    );
    let search = source(&imported.sources[0]).sudo;
    assert_eq!(
        (search.bases, search.scope),
        (vec!["ou=s,o=x".into()], Scope::OneLevel)
    );
    assert_eq!(search.filter.unwrap(), "(&(objectClass=sudoRole)(a=b))");
    assert_eq!(
        named(&imported.sources[0], Note::Lost),
        ["ldap_sudorule_user"]
    );
}

#[test]
fn sudo_rules_and_subordinate_ids_are_offered_where_nsswitch_conf_asks_for_them() {
    let host = Host {
        nsswitch: Nsswitch::parse(b"sudoers: files sss\nsubid: sss\n"),
        ..host()
    };
    let mut imported = crate::import::import(OldTool::Sssd, IPA.as_bytes(), None, &host).unwrap();
    imported.choose(OptIns::default()).unwrap();
    let jobs = named(&imported.sources[0], Note::Stays);
    assert_eq!(jobs, ["sudo rules", "subordinate ids"]);
    let config = whole(&imported);
    assert!(config.sudo.is_none() && config.subids.is_none());
}

#[test]
fn the_lists_follow_a_renamed_user_and_another_gid_leaves_them_to_sssd() {
    let text = format!(
        "{SSSD}{TWO}access_provider = simple\nsimple_allow_users = ana\nsimple_deny_groups = gone\n"
    );
    for (users, groups, stays) in [
        ("ana@lab:::7:::::\n", "other@two::7\n", false),
        ("bob@two:::7::::\n", "", true),
        ("", "gone@two::7\n", true),
    ] {
        let mut imported = import_all(&text, None);
        let users = format!("ana@two:anna::::::\n{users}");
        imported.add_overrides(&Exports([users.into(), groups.into()]));
        assert_eq!(imported.has_notes(Note::Access), stays, "{groups}");
        assert_eq!(
            whole(&imported).access.by_source["two"].allow_users,
            ["ana", "ana@two"]
        );
        assert_eq!(left_over(&text, &text_of(&imported), None), [""; 0]);
    }
}

#[test]
fn a_name_that_only_an_override_gave_is_left_out_of_the_allow_lists() {
    let exports = Exports([
        b"ana@lab:anna::::::\nbob@lab:Bob::::::\n".into(),
        b"staff@lab:crew:\nhpc@two:ops:\n".into(),
    ]);
    for (settings, users, groups) in [
        ("simple_allow_groups = crew, ops, cr-ew", "", "ops cr-ew"),
        ("simple_allow_groups = staff", "", "staff"),
        (
            "simple_allow_users = anna, cy\nsimple_allow_groups = crew",
            "cy",
            "",
        ),
        (
            "simple_allow_users = bob, ANNA\ncase_sensitive = false",
            "bob",
            "",
        ),
        (
            "simple_allow_groups = crew@lab\nuse_fully_qualified_names = true",
            "root",
            "",
        ),
        ("simple_deny_groups = crew", "", ""),
    ] {
        let mut imported = import_all(&format!("{SSSD}access_provider = simple\n{settings}"), None);
        imported.add_overrides(&exports);
        let access = whole(&imported).access;
        let lists = [access.allow_users.join(" "), access.allow_groups.join(" ")];
        assert_eq!(lists, [users, groups], "{settings}");
    }
}

#[test]
fn overrides_stay_text_and_keep_to_their_domains() {
    let mut imported = import_all(&format!("{SSSD}{TWO}"), None);
    let users = "ana@lab::9001::a: \"b\" [x]:::\nana@two:ana2:::::/bin/zsh:\n\
        bob@lab:::::::MIIC\ncy@elsewhere::7:::::\n";
    let exports = Exports([users.into(), b"hpc team@two:hpc:7000\n".into()]);
    let text = imported.add_overrides(&exports).unwrap();
    let file: toml_edit::DocumentMut = text.parse().unwrap();
    let users = &file["overrides"];
    assert_eq!(users.as_table().unwrap().len(), 2, "{text}");
    assert_eq!(users["ana"]["gecos"].as_str(), Some("a  \"b\" [x]"));
    assert_eq!(users["ana"]["uid"].as_integer(), Some(9001));
    assert_eq!(users["ana@two"]["source"].as_str(), Some("two"));
    assert_eq!(
        file["group_overrides"]["hpc team"]["gid"].as_integer(),
        Some(7000)
    );
    assert!(imported.notes(Note::Lost)[0].contains("the certificate of bob"));

    assert!(!imported.has_notes(Note::Ids));
    let broken = Exports([b"ana@lab::9001::two\nlines:::\n".into(), Vec::new()]);
    assert_eq!(imported.add_overrides(&broken), None);
    assert!(imported.has_notes(Note::Ids));
}
