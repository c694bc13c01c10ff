use super::*;

fn services(text: &str, database: &str) -> String {
    services::join(&Nsswitch::parse(text.as_bytes()).services(database))
}

#[test]
fn lines_are_read_as_glibc_reads_them() {
    for (text, expected) in [
        ("passwd: files nis\n", "files nis"),
        ("  passwd\t:files\tnis\r\n", "files nis"),
        ("passwd nis\n", "nis"),
        ("passwd: sss\npasswd: nis\n", "nis"),
        ("#passwd: nis\nPASSWD: nis\n", "files"),
        ("passwd: nis", "files"),
        ("passwd: files # sss\n", "files # sss"),
    ] {
        assert_eq!(services(text, "passwd"), expected, "{text:?}");
    }
}

#[test]
fn actions_are_read_as_glibc_reads_them() {
    let read = |line| services(&format!("passwd: {line}\n"), "passwd");
    let spaced = read("nis[ notfound = Return ]files");
    assert_eq!(spaced, "nis [NOTFOUND=return] files");
    let negated = read("nis [!UNAVAIL=return SUCCESS=merge]");
    assert_eq!(
        negated,
        "nis [SUCCESS=merge NOTFOUND=return TRYAGAIN=return]"
    );
    let doubled = read("nis [NOTFOUND=return] [UNAVAIL=return] files");
    assert_eq!(doubled, "nis [NOTFOUND=return]");
}

#[test]
fn absent_lines_fall_back() {
    let text = "passwd: files sss\ngroup: files ldap\n";
    assert_eq!(services(text, "shadow"), "files sss");
    assert_eq!(services(text, "initgroups"), "files ldap");
    assert_eq!(services(text, "shadow_compat"), "nis");
    assert_eq!(services(text, "netgroup"), "files");
}

#[test]
fn malformed_actions_are_found_on_glibcs_lines_only() {
    for actions in [
        "[]",
        "[NOTFOUND]",
        "[NOTFOUND=stop]",
        "[FOUND=return]",
        "[NOTFOUND=return",
        "[! SUCCESS=return]",
    ] {
        let text = format!("sudoers: files {actions}\nhosts: files {actions} dns\n");
        let number = Nsswitch::parse(text.as_bytes()).malformed_line();
        assert_eq!(number, Some(2), "{actions}");
    }
}
