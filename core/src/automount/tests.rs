use super::*;

fn rendered(map: &str, key: &str, value: &str) -> Result<String, Reason> {
    let line = Line::parse(map.as_bytes(), key.as_bytes(), value.as_bytes())?;
    let text = line.render(|reference| match reference {
        Reference::BuiltIn(name) => format!("<{name}>"),
        Reference::Name(name) => format!("<name {name}>"),
        Reference::Directory(name) => format!("<directory {name}>"),
        Reference::File(path) => format!("<file {path}>"),
    });
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn every_way_to_name_a_map_is_understood() {
    for (value, expected) in [
        ("auto.home", "<name auto.home>"),
        (
            "auto_home\t-rw,intr --timeout 60",
            "<name auto_home> -rw,intr --timeout 60",
        ),
        ("yp:auto.home nobrowse", "<directory auto.home> nobrowse"),
        ("yp auto.home", "<directory auto.home>"),
        ("sss,sun:auto.home", "<directory auto.home>"),
        (
            "ldap:ou=auto.home, dc=example -ro",
            "<directory auto.home> -ro",
        ),
        (
            "ldap ldap1:nisMapName=auto.home,dc=x",
            "<directory auto.home>",
        ),
        (
            "ldaps://ldap1:636/automountMapName=auto.home,o=x",
            "<directory auto.home>",
        ),
        ("ldap:ldap1:auto.home", "<directory auto.home>"),
        ("ou=auto.home,dc=x", "<directory auto.home>"),
        ("/etc/auto.misc", "<file /etc/auto.misc>"),
        ("file:auto.misc", "<file /etc/auto.misc>"),
        ("-hosts -nosuid", "<-hosts> -nosuid"),
    ] {
        assert_eq!(
            rendered(MASTER, "/m", value),
            Ok(format!("/m\t{expected}\n"))
        );
    }
}

#[test]
fn a_submount_names_its_map_and_other_values_stay_as_they_are() {
    for (value, expected) in [
        (
            "-fstype=autofs,rw -Dx=& auto.sub",
            "-fstype=autofs,rw -Dx=& <name auto.sub>",
        ),
        (
            "-fstype=autofs :/etc/auto.sub",
            "-fstype=autofs <file /etc/auto.sub>",
        ),
        (
            "/ a:/x /sub -fstype=autofs yp:auto.sub",
            "/ a:/x /sub -fstype=autofs <directory auto.sub>",
        ),
        (
            "-$OPTIONS,uid=$UID $SERVER:/home/&",
            "-$OPTIONS,uid=$UID $SERVER:/home/&",
        ),
        (
            "-fstype=cifs \"://a/two  words\"",
            "-fstype=cifs \"://a/two  words\"",
        ),
    ] {
        assert_eq!(
            rendered("auto.data", "k", value),
            Ok(format!("k\t{expected}\n"))
        );
    }
}

#[test]
fn a_line_stays_one_line_with_its_own_key() {
    assert_eq!(
        rendered("auto.x", "k", "/ a:/x \\\n/y a:/y\n").unwrap(),
        "k\t/ a:/x  /y a:/y\n"
    );
    assert_eq!(
        rendered("auto.x", "k", "a:/x\n+program:/bin/sh").unwrap(),
        "k\ta:/x +program:/bin/sh\n"
    );
    assert_eq!(
        rendered("auto.x", "two words", "a:/x").unwrap(),
        "\"two words\"\ta:/x\n"
    );
    for key in [
        "",
        "a\nb",
        "+auto.y",
        "#a",
        "*a",
        "a\\",
        "a\"",
        "..",
        "/a/../etc",
        "/",
        &"k".repeat(300),
    ] {
        assert!(rendered("auto.x", key, "a:/x").is_err(), "{key}");
    }
    for value in [
        "",
        " ",
        "a:/x\\",
        "a:/x\\ ",
        "a:/\"x",
        "a:/x\0",
        &"v".repeat(20_000),
    ] {
        assert!(rendered("auto.x", "k", value).is_err(), "{value}");
    }
}

#[test]
fn a_map_name_is_never_a_path() {
    for map in [
        "",
        ".",
        "..",
        "../auto.x",
        "/etc/auto.x",
        "auto.x/y",
        "auto x",
        ".auto",
        "auto\n",
    ] {
        assert!(rendered(map, "k", "a:/x").is_err(), "{map}");
    }
    for value in [
        "yp:../auto.x",
        "yp:/etc/auto.x",
        "auto.x/y",
        "ldap:ou=..,o=x",
        "file:../x",
        "/etc/../x",
    ] {
        assert!(rendered(MASTER, "/m", value).is_err(), "{value}");
    }
}

#[test]
fn no_line_leads_to_a_program_map() {
    for value in [
        "program:/bin/sh",
        "program /bin/sh",
        "exec,sun:/bin/sh",
        "multi:auto.a -- program:/bin/sh",
        "auto.a -- program:/bin/sh",
        "file,amd:/etc/amd.home",
        "auto.a fstype=autofs",
        "pro\\gram:/bin/sh",
    ] {
        assert!(rendered(MASTER, "/m", value).is_err(), "{value}");
    }
    for value in [
        "-fstype=autofs program:/bin/sh",
        "-fstype=auto\"\"fs exec:/bin/sh",
        "-rw,fstype=$TYPE program:/bin/sh",
        "-fstype=autofs &",
        "-fstype=autofs /a program:/bin/sh",
        "-fstype=autofs auto.a program:/bin/sh",
    ] {
        assert!(rendered("auto.x", "k", value).is_err(), "{value}");
    }
}
