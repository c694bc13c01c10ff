//! The program behind `make demo`.

use std::fs;

use nsswarm_lab::*;

#[test]
fn demo_resolves_with_and_without_the_daemon_as_any_user_and_leaves_nothing_behind() {
    sandbox::test(|| {
        // The build folder may be closed to other users.
        fs::copy(env!("CARGO_BIN_EXE_nsswarm-demo"), "/tmp/demo").unwrap();
        let nsswitch_conf = fs::read("/etc/nsswitch.conf").unwrap();
        for id in [0, sandbox::NOBODY] {
            let mut demo = command_as(id, "/tmp/demo");
            demo.env("NSSWARM_PROGRAM", product::PROGRAM)
                .env("NSSWARM_MODULE", product::module_path("warm"));
            let shown = demo.run();
            let (alive, killed) = shown.split_once("kill -9").unwrap();
            for part in [alive, killed] {
                assert!(
                    part.contains("groups=20000(hpc),20101(astro),20201(gpu),20202(bigmem)"),
                    "{shown}"
                );
                assert!(
                    part.contains("uid=20099(guest01)") && part.contains("µs each"),
                    "{shown}"
                );
            }
            for line in ["groups=30000(cluster),30100(climate)", "uid=30003(noor)"] {
                assert!(killed.contains(line), "{shown}");
            }
            assert_eq!(fs::read("/etc/nsswitch.conf").unwrap(), nsswitch_conf);
            assert!(
                ["/run/nsswarm", "/run/demo", "/var/lib/nsswarm"]
                    .iter()
                    .all(|path| !fs::exists(path).unwrap())
            );
        }
    });
}
