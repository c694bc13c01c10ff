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
    // A reference, what it means, and the options that follow it.
    let directory = "<directory auto.home>";
    for (reference, meaning, options) in [
        ("auto.home", "<name auto.home>", ""),
        ("yp:auto.home", directory, " nobrowse"),
        ("yp auto.home", directory, ""),
        ("sss,sun:auto.home", directory, ""),
        ("ldap:ou=auto.home, dc=example", directory, " -ro"),
        ("ldap ldap1:nisMapName=auto.home,dc=x", directory, ""),
        (
            "ldaps://ldap1:636/automountMapName=auto.home,o=x",
            directory,
            "",
        ),
        ("ldap:ldap1:auto.home", directory, ""),
        ("ou=auto.home,dc=x", directory, ""),
        ("/etc/auto.misc", "<file /etc/auto.misc>", ""),
        ("file:auto.misc", "<file /etc/auto.misc>", ""),
        ("-hosts", "<-hosts>", " -nosuid"),
    ] {
        let line = rendered(MASTER, "/m", &format!("{reference}{options}"));
        assert_eq!(line, Ok(format!("/m\t{meaning}{options}\n")));
    }
    let line = rendered(MASTER, "/m", "auto_home\t-rw,intr --timeout 60").unwrap();
    assert_eq!(line, "/m\t<name auto_home> -rw,intr --timeout 60\n");
}

#[test]
fn a_submount_names_its_map_and_other_values_stay_as_they_are() {
    // The text that stays, a reference after it, and what that means.
    let subfolder = "/ a:/x /sub -fstype=autofs ";
    for (kept, reference, meaning) in [
        ("-fstype=autofs,rw -Dx=& ", "auto.sub", "<name auto.sub>"),
        ("-fstype=autofs ", ":/etc/auto.sub", "<file /etc/auto.sub>"),
        (subfolder, "yp:auto.sub", "<directory auto.sub>"),
        ("-$OPTIONS,uid=$UID $SERVER:/home/&", "", ""),
        ("-fstype=cifs \"://a/two  words\"", "", ""),
    ] {
        let line = rendered("auto.data", "k", &format!("{kept}{reference}"));
        assert_eq!(line, Ok(format!("k\t{kept}{meaning}\n")));
    }
}

#[test]
fn a_line_stays_one_line_with_its_own_key() {
    for (key, value, line) in [
        ("k", "/ a:/x \\\n/y a:/y\n", "k\t/ a:/x  /y a:/y\n"),
        ("k", "a:/x\n+program:/bin/sh", "k\ta:/x +program:/bin/sh\n"),
        ("two words", "a:/x", "\"two words\"\ta:/x\n"),
    ] {
        assert_eq!(rendered("auto.x", key, value).unwrap(), line);
    }
    let odd_keys = ["", "a\nb", "+auto.y", "#a", "*a", "a\\", "a\""];
    let long = "k".repeat(300);
    for key in odd_keys.into_iter().chain(["..", "/a/../etc", "/", &long]) {
        assert!(rendered("auto.x", key, "a:/x").is_err(), "{key}");
    }
    let long = "v".repeat(20_000);
    for value in ["", " ", "a:/x\\", "a:/x\\ ", "a:/\"x", "a:/x\0", &long] {
        assert!(rendered("auto.x", "k", value).is_err(), "{value}");
    }
}

#[test]
fn a_map_name_is_never_a_path() {
    let paths = [".", "..", "../auto.x", "/etc/auto.x", "auto.x/y"];
    for map in paths.into_iter().chain(["", "auto x", ".auto", "auto\n"]) {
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
