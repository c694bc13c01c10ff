use std::process::Stdio;

use nsswarm_lab::*;

use crate::common::*;

#[test]
fn an_error_is_one_line_and_config_goes_on_either_side() {
    sandbox::test(|| {
        for arguments in [
            "--config /srv/none.toml check",
            "check --config /srv/none.toml",
        ] {
            let text = nsswarm(arguments, 1);
            assert!(
                text.starts_with("nsswarm: cannot read /srv/none.toml")
                    && text.lines().count() == 1,
                "{text}"
            );
        }
    });
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    sandbox::test(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let done = command(product::PROGRAM)
            .arg("disable")
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((done.status.code(), &*done.stderr), (Some(141), &b""[..]));
    });
}

#[test]
fn every_command_has_a_manual_page_completions_and_a_place_in_the_manual() {
    sandbox::test(|| {
        nsswarm("generate /srv/out", 0);
        let manual = read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md"));
        let help = nsswarm("--help", 0);
        let rows = help
            .split("Commands:\n")
            .nth(1)
            .unwrap()
            .lines()
            .take_while(|row| !row.is_empty());
        let names: Vec<_> = rows
            .filter_map(|row| row[2..].split(' ').next())
            .filter(|name| !name.is_empty())
            .collect();
        assert!(
            names.contains(&"run") && names.contains(&"doctor") && !names.contains(&"generate"),
            "{names:?}"
        );
        for name in names.into_iter().filter(|&name| name != "help") {
            assert_has(read(&format!("/srv/out/man/nsswarm-{name}.8")), "config");
            for file in ["nsswarm.bash", "_nsswarm", "nsswarm.fish"] {
                assert_has(read(&format!("/srv/out/completions/{file}")), name);
            }
            let (_, section) = manual.split_once(&format!("\n## {name}\n")).expect(name);
            let section = section.split("\n## ").next().unwrap();
            let help = nsswarm(&format!("{name} -h"), 0);
            let flags = help
                .lines()
                .filter_map(|row| row.strip_prefix("      --")?.split(' ').next());
            flags
                .filter(|&flag| flag != "config")
                .for_each(|flag| assert_has(section, &format!("--{flag}")));
        }
    });
}
