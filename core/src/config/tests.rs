use super::*;

const FILES: &str = "[source]\nkind = \"files\"\ndirectory = \"/srv/accounts\"\n";
const NIS: &str = "[source]\nkind = \"nis\"\n";
const LDAP: &str = "[source]\nkind = \"ldap\"\nbase = \"o=x\"\nservers = [\"ldap://a\"]\n";

/// The error for a file that begins with `source` and goes on with `rest`.
fn complaint(source: &str, rest: &str) -> String {
    let parsed = Config::parse(&format!("{source}{rest}"));
    parsed.unwrap_err().to_string()
}

#[test]
fn only_the_source_is_required() {
    let config = Config::parse(FILES).unwrap();
    assert_eq!(config.refresh.miss_timeout, Duration::from_millis(500));
    assert_eq!(config.metrics.listen, "127.0.0.1:19276".parse().ok());
    assert!(config.serve.mapped && !config.serve.nscd && config.accounts.list_members);
}

#[test]
fn never_and_off_are_values() {
    let text =
        format!("{FILES}[refresh]\naccept_shrink_after = \"never\"\n[metrics]\nlisten = \"off\"\n");
    let config = Config::parse(&text).unwrap();
    assert_eq!(config.refresh.accept_shrink_after, None);
    assert_eq!(config.metrics.listen, None);
}

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_known_one() {
    let doubled = "[refresh]\nintervall = '5s'";
    let nested = "[source.users.attributes]\nshel = 'x'";
    for (source, rest, line, key, nearest) in [
        (FILES, doubled, 5, "intervall", "interval"),
        (NIS, "server = ['a']", 3, "server", "servers"),
        ("", "[sorce]\nkind = 'nis'", 1, "sorce", "source"),
        (LDAP, nested, 6, "shel", "shell"),
    ] {
        let expected =
            format!("line {line}: unknown key `{key}`; the nearest known one is `{nearest}`");
        assert_eq!(complaint(source, rest), expected);
    }
}

#[test]
fn a_misplaced_key_gets_its_line_and_its_table() {
    let nested = "[source.users]\nhome = 'x'";
    for (source, rest, line, key, table) in [
        (FILES, "shadow = true", 4, "shadow", "accounts"),
        (FILES, "[serve]\ninterval = '5s'", 5, "interval", "refresh"),
        (LDAP, nested, 6, "home", "source.users.attributes"),
    ] {
        let expected = format!("line {line}: `{key}` belongs under [{table}]; move it there");
        assert_eq!(complaint(source, rest), expected);
    }
}

#[test]
fn a_missing_key_gets_the_line_of_its_table() {
    for (source, rest, line, key) in [
        ("", "\n[source]\nkind = 'files'", 2, "directory"),
        (LDAP, "[seed]\ndirectory = '/x'", 5, "public_key_files"),
    ] {
        let expected = format!("line {line}: missing field `{key}`; add it");
        assert_eq!(complaint(source, rest), expected);
    }
}

#[test]
fn a_bad_value_gets_its_line_and_a_cure() {
    let check = |source, rest, expected: &str| {
        let complaint = complaint(source, rest);
        assert!(complaint.starts_with(expected), "{complaint}");
    };
    let expected = "line 5: interval: not a duration";
    check(FILES, "[refresh]\ninterval = 60", expected);
    let expected = "line 5: refresh.miss_timeout must be from";
    check(FILES, "[refresh]\nmiss_timeout = '1h'", expected);
    let expected = "line 5: accounts.min_id must be at least 1";
    check(FILES, "[accounts]\nmin_id = 0", expected);
    let expected = r#"line 2: source.kind is "LDAP"; under [source], set it to "ldap", "nis""#;
    check("[source]\n", "kind = 'LDAP'", expected);
    let expected = "line 1: source.kind is missing";
    check("[source]\n", "directory = '/x'", expected);
    let expected = "line 3: servers: is no list; write a list in brackets";
    check(NIS, "servers = 'a'", expected);
    let rest = "kind = 'ldap'\nbase = 'o=x'\nservers = ['host']";
    check("[source]\n", rest, "line 4: source.servers holds");
    let expected = "line 5: scope: unknown variant `deep`, expected `subtree` or `onelevel`";
    assert_eq!(complaint(LDAP, "users = { scope = 'deep' }"), expected);
}

#[test]
fn an_access_rule_that_could_not_work_is_refused() {
    let source = format!("{LDAP}[access]\n");
    let sound = "deny_groups = ['domain guests']\nmax_age = 'never'";
    assert!(Config::parse(&format!("{source}{sound}")).is_ok());
    let too_long = format!("deny_groups = ['{}']", "x".repeat(256));
    for (line, expected) in [
        ("deny_users = ['ana ']", "no account can be called"),
        ("allow_groups = ['']", "no account can be called"),
        (&too_long, "no account can be called"),
        ("filter = '(host=a'", "is no LDAP filter"),
        ("max_age = '0s'", "would refuse everybody"),
    ] {
        let complaint = complaint(&source, line);
        assert!(complaint.contains(expected), "{line}: {complaint}");
    }
}

fn load(bytes: &[u8]) -> Result<Config, String> {
    Config::decode(bytes).map_err(|error| error.root_cause().to_string())
}

fn utf_16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_that_is_not_utf_8_is_refused_with_its_line() {
    for rest in [
        &b"[accounts]\nexclude_users = [\"ana\", \"jos\xE9\"]\n"[..],
        b"[accounts]\noverride_home = '/donn\xE9es/%u'\n",
        b"[accounts]\n\"cl\xE9\" = 1\n",
        b"[accounts]\n# Donn\xE9es\n",
        b"[accounts]\nshadow\xA0= true\n",
        b"[accounts]\ndefault_shell = \x93/bin/sh\x94\n",
    ] {
        let complaint = load(&[FILES.as_bytes(), rest].concat()).unwrap_err();
        assert!(complaint.starts_with("line 5: is not UTF-8"), "{complaint}");
    }
    let complaint = load(&utf_16(FILES)).unwrap_err();
    assert!(complaint.starts_with("line 1: is not UTF-8"), "{complaint}");
}

#[test]
fn a_file_as_an_editor_saves_it_means_the_same() {
    let text = format!("{FILES}[accounts]\nexclude_users = [\"josé\"]\n");
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        utf_16(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
    ] {
        assert_eq!(load(&bytes), Ok(Config::parse(&text).unwrap()));
    }
}

#[test]
fn a_site_an_id_attribute_a_list_of_authorities_and_a_pattern_are_checked() {
    let mapped = "schema = 'ad'\nid_mapping = true\nuid_offset = 1";
    for (rest, words) in [
        ("site = 'Hall'", "source.site needs domain"),
        ("domain = 'a.org'\nsite = 'a.b'", "is no site's name"),
        ("ca_file = ['/a', 1]", "ca_file: not a path"),
        (
            "users.attributes.uid = 'objectSid:S-1'",
            "neither an attribute nor",
        ),
        (
            "users.attributes.home = 'objectSid:S-1-5-21-1-2-3'",
            "no attribute name",
        ),
        (mapped, "computes the ids itself"),
        ("[accounts]\nname_pattern = '('", "is no regular expression"),
    ] {
        let complaint = complaint(LDAP, rest);
        assert!(complaint.contains(words), "{complaint}");
    }
}

#[test]
fn a_second_source_is_told_how_to_be_written() {
    for second in ["[source]", "[[source]]"] {
        let text = format!("[source]\nkind = 'nis'\n{second}\nkind = 'nis'\n");
        let error = Config::parse(&text).unwrap_err().to_string();
        assert!(
            error.contains("line 3") && error.contains("write [[source]] above each"),
            "{error}"
        );
    }
}

#[test]
fn a_likely_mistake_in_the_configuration_gets_its_own_cure() {
    let named = r#"write [[source]] with name = "guests""#;
    for (source, rest, cure) in [
        (NIS, "[source.guests.accounts]\nmin_id = 5", named),
        ("", "[source.guests]\nkind = 'nis'", named),
        (LDAP, "[sudo]\nbases = []", "belongs under [source.sudo];"),
        (
            LDAP,
            "[subids]\nfilter = ''",
            "belongs under [source.subids];",
        ),
        ("[source]\n", "kind = 'ipa'", "add the table [source.ipa]"),
        (LDAP, "schema = 'ipa'", "add the table [source.ipa]"),
        ("[source]\n", "kind = 'ad'", r#"schema = "ad""#),
        (
            NIS,
            "[accounts]\nmin_id = -1",
            "min_id: must be a whole number",
        ),
        (NIS, "[metrics]\nport = 1", "the known ones here are listen"),
    ] {
        let complaint = complaint(source, rest);
        assert!(complaint.contains(cure), "{rest}: {complaint}");
    }
}

#[test]
fn a_likely_mistake_in_the_clusters_own_accounts_gets_its_own_cure() {
    for (text, cure) in [
        ("[overrides.ana.b]\nuid = 7", r#"write [overrides."ana.b"]"#),
        (
            "[users.a.b.c]\nuid = 7\ngid = 7",
            r#"write [users."a.b.c"]"#,
        ),
        (
            "[overrides.jo.home]\nuid = 7",
            r#"write [overrides."jo.home"]"#,
        ),
        ("[overrides.ana@lab]\nuid = 7", "put the name in quotes"),
        (
            "[users.ana]\ngroups = ['lab']",
            "`members` under [groups.NAME]",
        ),
        (
            "[users.ana]\nuid = '7'",
            "line 2: uid: must be a whole number from 0 to 4294967295, without quotes",
        ),
    ] {
        let complaint = site::SiteFile::decode(text.as_bytes()).unwrap_err();
        assert!(complaint.to_string().contains(cure), "{text}: {complaint}");
    }
}
