//! The harness, run as its users run it. No test here looks at a time.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use nsswarm_lab::sandbox::{self, NOBODY};
use nsswarm_lab::{CommandExt, Finished, Site, command_as, compile_c, nsswitch, peers, product};
use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_nsswarm-bench");

/// A module with one user, `ann`, and no enumeration. `FAULT` runs in each lookup.
const ONE_USER: &str = r#"
    #include <nss.h>
    #include <pwd.h>
    #include <string.h>
    #include <unistd.h>
    static int calls;
    static enum nss_status answer(int is_known, struct passwd *out) {
        *out = (struct passwd){"ann", "*", 5000, 5000, "", "/home/ann", "/bin/sh"};
        calls++;
        FAULT;
        return is_known ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
    }
    enum nss_status _nss_one_getpwnam_r(const char *name, struct passwd *out) { return answer(!strcmp(name, "ann"), out); }
    enum nss_status _nss_one_getpwuid_r(uid_t uid, struct passwd *out) { return answer(uid == 5000, out); }
"#;

fn use_one_user_module(fault: &str) {
    product::install_module(
        "one",
        &compile_c(
            "one.so",
            ONE_USER,
            &["-shared", "-fPIC", &format!("-DFAULT={fault}")],
        ),
    );
    nsswitch("files one");
    fs::create_dir("/home/ann").unwrap();
}

/// Measures the sandbox's host without root.
fn survey(arguments: &[&str]) -> (Finished, Value) {
    let program: PathBuf = sandbox::folder("bin").join("nsswarm-bench");
    fs::copy(BENCH, &program).unwrap();
    let done = command_as(NOBODY, program)
        .arg("--json")
        .args(arguments)
        .finish();
    let report =
        serde_json::from_str(&done.stdout).unwrap_or_else(|error| panic!("{error}: {done:?}"));
    (done, report)
}

fn row<'a>(report: &'a Value, function: &str, case: &str) -> &'a Value {
    let mut rows = report["results"].as_array().unwrap().iter();
    rows.find(|row| row["function"] == function && row["case"] == case)
        .unwrap_or_else(|| panic!("no {function}, {case} in {report:#}"))
}

#[test]
fn host_survey_covers_every_kind_of_lookup() {
    sandbox::test(|| {
        peers::nsscache(&Site::generate(200));
        nsswitch("files cache");
        let (done, report) = survey(&["--time", "200ms"]);
        assert!(done.succeeded(), "{done:?}");
        assert_eq!(report["format_version"], 1);
        assert_eq!(report["passwd_services"], "files cache");
        assert_eq!(report["local_accounts_only"], false);
        for function in [
            "getpwuid_r",
            "getpwnam_r",
            "getgrgid_r",
            "getgrnam_r",
            "getgrouplist",
        ] {
            for case in ["first_time", "repeated"] {
                for field in [
                    "keys",
                    "calls",
                    "mean_ns",
                    "p50_ns",
                    "p99_ns",
                    "max_ns",
                    "calls_per_second",
                ] {
                    assert!(
                        row(&report, function, case)[field].as_f64().unwrap() > 0.0,
                        "{function} {case} {field}"
                    );
                }
            }
        }
        for case in ["first_miss", "repeated_miss", "new_process"] {
            assert_eq!(row(&report, "getpwuid_r", case)["threads"], 1);
        }
        let local_users = fs::read_to_string("/etc/passwd").unwrap().lines().count();
        assert_eq!(
            row(&report, "getpwent_r", "enumeration")["keys"],
            200 + local_users
        );
    });
}

#[test]
fn accounts_are_found_where_enumeration_is_off() {
    sandbox::test(|| {
        use_one_user_module("");
        let (done, report) = survey(&["--time", "50ms"]);
        assert!(done.succeeded(), "{done:?}");
        assert_eq!(report["local_accounts_only"], false);
        assert_eq!(row(&report, "getpwuid_r", "repeated")["keys"], 1);
    });
}

#[test]
fn host_without_a_directory_is_measured_by_its_local_accounts() {
    sandbox::test(|| {
        let (done, report) = survey(&["--time", "50ms"]);
        assert!(done.succeeded(), "{done:?}");
        assert_eq!(
            (&report["local_accounts_only"], &report["complete"]),
            (&true.into(), &true.into())
        );
    });
}

#[test]
fn wrong_answer_in_a_timed_loop_fails_the_run() {
    sandbox::test(|| {
        use_one_user_module(r#"if (calls == 2) out->pw_shell = "/bin/odd""#);
        let (done, report) = survey(&["--time", "50ms"]);
        assert_eq!((done.code(), &report["complete"]), (1, &false.into()));
        assert!(
            done.stderr
                .contains("wrong answer: getpwuid_r(5000) gave ann::5000:5000::/home/ann:/bin/odd"),
            "{done:?}"
        );
    });
}

#[test]
fn lookup_that_hangs_ends_the_run_with_the_cure() {
    sandbox::test(|| {
        use_one_user_module("pause()");
        let (done, report) = survey(&["--user", "ann", "--time", "50ms", "--timeout", "1s"]);
        assert_eq!((done.code(), &report["complete"]), (1, &false.into()));
        assert!(
            done.stderr.contains("getpwnam_r: no answer within")
                && done.stderr.contains("--timeout"),
            "{done:?}"
        );
    });
}

#[test]
fn comparison_checks_the_answers_of_every_contender() {
    let out = env::temp_dir().join(format!("nsswarm-bench-compare-{}", std::process::id()));
    let mut compare = Command::new(BENCH);
    compare.args([
        "compare",
        "getpwuid",
        "getgrgid",
        "getgrouplist",
        "miss",
        "new-key",
        "load",
        "id",
        "ls",
        "getent-group",
        "allow-groups",
        "id-crowded",
        "change",
        "burst",
        "--json",
    ]);
    let printed = compare
        .args(["--users", "100", "--keys", "5", "--rounds", "1", "--out"])
        .arg(&out)
        .run();
    let report: Value = serde_json::from_str(&printed).unwrap();
    let results = report["results"].as_array().unwrap();
    assert_eq!(
        results
            .iter()
            .filter(|result| result["measure"] == "getpwuid")
            .count(),
        12
    );
    assert!(
        report["targets"]
            .as_array()
            .unwrap()
            .iter()
            .any(|target| target["name"] == "nscd route: getgrgid_r")
    );
    assert!(
        fs::read_to_string(out.join("results.md"))
            .unwrap()
            .contains("### Targets")
    );
    assert!(
        fs::read_to_string(out.join("lookups.svg"))
            .unwrap()
            .contains("libnss-cache")
    );
    fs::remove_dir_all(out).unwrap();
}

#[test]
fn head_and_node_are_judged_apart() {
    let arguments = "compare head-and-node --users 100 --changes 5 --json";
    let printed = Command::new(BENCH).args(arguments.split(' ')).run();
    let report: Value = serde_json::from_str(&printed).unwrap();
    let targets = report["targets"].as_array().unwrap();
    assert_eq!(targets.len(), 12, "{printed}");
    for target in targets {
        assert!(
            target["measured"]["median"].as_f64().unwrap() > 0.0,
            "{target}"
        );
    }
}

#[test]
fn package_over_its_limit_misses_the_target() {
    let deb = env::temp_dir().join(format!("nsswarm-bench-{}.deb", std::process::id()));
    fs::write(&deb, vec![0; 7 << 20]).unwrap();
    let arguments = "compare package --users 100 --json --deb";
    let printed = Command::new(BENCH)
        .args(arguments.split(' '))
        .arg(&deb)
        .run();
    fs::remove_file(deb).unwrap();
    let report: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(report["targets"][0]["measured"]["median"], 7.0);
    assert_eq!(report["targets"][0]["met"], false);
}

#[test]
fn polling_gives_the_servers_cost_of_each_request() {
    let arguments = "polling --only slapd --users 2000 --rounds 1 --json";
    let printed = Command::new(BENCH).args(arguments.split(' ')).run();
    let report: Value = serde_json::from_str(&printed).unwrap();
    for request in [
        "quiet_check",
        "check_with_listing",
        "check_between_listings",
        "full_fetch",
    ] {
        assert!(report["servers"][0][request][0].is_f64(), "{printed}");
    }
}

#[test]
fn manual_page_and_completions_are_generated() {
    let out = env::temp_dir().join(format!("nsswarm-bench-generate-{}", std::process::id()));
    Command::new(BENCH).arg("generate").arg(&out).run();
    for file in [
        "nsswarm-bench.1",
        "nsswarm-bench.bash",
        "nsswarm-bench.fish",
        "_nsswarm-bench",
    ] {
        assert!(
            fs::read_to_string(out.join(file))
                .unwrap()
                .contains("compare"),
            "{file}"
        );
    }
    fs::remove_dir_all(out).unwrap();
}
