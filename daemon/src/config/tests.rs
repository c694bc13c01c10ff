use super::*;

const FILES: &str = "[source]\nkind = \"files\"\ndirectory = \"/srv/accounts\"\n";

fn complaint(text: &str) -> String {
    Config::parse(text).unwrap_err().to_string()
}

#[test]
fn only_the_source_is_required() {
    let config = Config::parse(FILES).unwrap();
    assert_eq!(config.refresh.miss_timeout, Duration::from_millis(500));
    assert_eq!(config.metrics.listen.unwrap().to_string(), "127.0.0.1:19276");
    assert!(config.serve.mapped && !config.serve.nscd && config.accounts.list_members);
}

#[test]
fn never_and_off_are_values() {
    let text = format!("{FILES}[refresh]\naccept_shrink_after = \"never\"\n[metrics]\nlisten = \"off\"\n");
    let config = Config::parse(&text).unwrap();
    assert_eq!((config.refresh.accept_shrink_after, config.metrics.listen), (None, None));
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
        (format!("{FILES}[refresh]\ninterval = 60\n"), "line 5: interval: not a duration"),
        (format!("{FILES}[refresh]\nmiss_timeout = \"1h\"\n"), "line 5: refresh.miss_timeout must be from"),
        (format!("{FILES}[accounts]\nmin_id = 0\n"), "line 5: accounts.min_id must be at least 1"),
        ("[source]\nkind = \"LDAP\"\n".into(), "line 2: unknown value `LDAP`, expected one of `ldap`, `nis`"),
        (format!("{FILES}shadow = true\n"), "line 4: `shadow` belongs under [accounts]"),
        (format!("{FILES}[serve]\ninterval = \"5s\"\n"), "line 5: `interval` belongs under [refresh]"),
        (
            "[source]\nkind = \"nis\"\nservers = \"a\"\n".into(),
            "line 3: servers: invalid type: string \"a\", write a list",
        ),
        ("\n[source]\nkind = \"files\"\n".into(), "line 2: `directory` is missing"),
        ("[source]\nkind = \"ldap\"\nbase = \"o=x\"\nservers = [\"host\"]\n".into(), "line 4: source.servers holds"),
        ("[source]\ndirectory = \"/x\"\n".into(), "line 1: source.kind is missing"),
        (String::new(), "line 1: `source` is missing"),
    ] {
        let complaint = complaint(&text);
        assert!(complaint.starts_with(expected), "{complaint}");
    }
}
