use super::*;

const FILES: &str = "[source]\nkind = \"files\"\ndirectory = \"/srv/accounts\"\n";

fn complaint(text: &str) -> String {
    Config::parse(text).unwrap_err().to_string()
}

#[test]
fn only_the_source_is_required() {
    let config = Config::parse(FILES).unwrap();
    assert_eq!(config.refresh.miss_timeout, Duration::from_millis(500));
    assert_eq!(
        config.metrics.listen.unwrap().to_string(),
        "127.0.0.1:19276"
    );
    assert!(config.serve.mapped && !config.serve.nscd && config.accounts.list_members);
}

#[test]
fn never_and_off_are_values() {
    let text =
        format!("{FILES}[refresh]\naccept_shrink_after = \"never\"\n[metrics]\nlisten = \"off\"\n");
    let config = Config::parse(&text).unwrap();
    assert_eq!(
        (config.refresh.accept_shrink_after, config.metrics.listen),
        (None, None)
    );
}

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_known_one() {
    assert_eq!(
        complaint(&format!("{FILES}[refresh]\nintervall = \"5s\"\n")),
        "line 5: unknown key `intervall`; the nearest known one is `interval`"
    );
    assert_eq!(
        complaint("[source]\nkind = \"nis\"\nserver = [\"a\"]\n"),
        "line 3: unknown key `server`; the nearest known one is `servers`"
    );
    assert_eq!(
        complaint("[sorce]\nkind = \"nis\"\n"),
        "line 1: unknown key `sorce`; the nearest known one is `source`"
    );
}

#[test]
fn a_bad_value_gets_its_line_and_a_cure() {
    for (text, expected) in [
        (
            format!("{FILES}[refresh]\ninterval = 60\n"),
            "line 5: interval: not a duration",
        ),
        (
            format!("{FILES}[refresh]\nmiss_timeout = \"1h\"\n"),
            "line 5: refresh.miss_timeout must be from",
        ),
        (
            format!("{FILES}[accounts]\nmin_id = 0\n"),
            "line 5: accounts.min_id must be at least 1",
        ),
        (
            "[source]\nkind = \"LDAP\"\n".into(),
            r#"line 2: source.kind is "LDAP"; under [source], set it to "ldap", "nis""#,
        ),
        (
            format!("{FILES}shadow = true\n"),
            "line 4: `shadow` belongs under [accounts]",
        ),
        (
            format!("{FILES}[serve]\ninterval = \"5s\"\n"),
            "line 5: `interval` belongs under [refresh]",
        ),
        (
            "[source]\nkind = \"nis\"\nservers = \"a\"\n".into(),
            "line 3: servers: is no list; write a list in brackets",
        ),
        (
            "\n[source]\nkind = \"files\"\n".into(),
            "line 2: missing field `directory`; add it",
        ),
        (
            "[source]\nkind = \"ldap\"\nbase = \"o=x\"\nservers = [\"host\"]\n".into(),
            "line 4: source.servers holds",
        ),
        (
            "[source]\ndirectory = \"/x\"\n".into(),
            "line 1: source.kind is missing",
        ),
        (String::new(), "line 1: missing field `source`; add it"),
    ] {
        let complaint = complaint(&text);
        assert!(complaint.starts_with(expected), "{complaint}");
    }
}

#[test]
fn a_key_in_a_nested_table_is_checked_like_any_other() {
    let ldap = "[source]\nkind = \"ldap\"\nbase = \"o=x\"\nservers = [\"ldap://a\"]\n";
    for (rest, expected) in [
        (
            "[source.users.attributes]\nshel = \"x\"\n",
            "line 6: unknown key `shel`; the nearest known one is `shell`",
        ),
        (
            "users = { scope = \"deep\" }\n",
            "line 5: scope: unknown variant `deep`, expected `subtree` or `onelevel`",
        ),
        (
            "[source.users]\nhome = \"x\"\n",
            "line 6: `home` belongs under [source.users.attributes]; move it there",
        ),
        (
            "[seed]\ndirectory = \"/x\"\n",
            "line 5: missing field `public_key_files`; add it",
        ),
    ] {
        assert_eq!(complaint(&format!("{ldap}{rest}")), expected);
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
