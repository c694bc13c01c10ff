//! A step of a head's clock neither stops its fleet nor locks it out.

use std::fs;
use std::time::Duration;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::{Daemon, Host, Site, command, compile_c, pam, sandbox, until_within, write};

use crate::common::{
    ACCOUNTS, BRISK, MANUAL, PUBLISHED, PUBLISHED_URL, node_config, publish_to, settings,
    start_node, start_slapd,
};

/// While this file exists, the head's clock is slow by as many seconds as the file has bytes.
const LAG: &str = "/srv/clock-lag";
const SLOW_CLOCK: &str = r#"
    #include <sys/stat.h>
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec *time) {
        struct stat lag;
        int result = syscall(SYS_clock_gettime, clock, time);
        if (clock == CLOCK_REALTIME && stat(LAG, &lag) == 0) time->tv_sec -= lag.st_size;
        return result;
    }"#;

fn set_clock_back(seconds: usize) {
    write(LAG, vec![0; seconds]);
}

/// Starts a head whose clock the test can step. The machine's own clock is left alone.
fn start_head(source: &str, refresh: &str) -> Daemon {
    let flags = ["-shared", "-fPIC", &format!("-DLAG={LAG:?}")];
    let library = compile_c("slow-clock.so", SLOW_CLOCK, &flags);
    let config = format!("{source}{}{}", settings(refresh), publish_to(PUBLISHED));
    write(CONFIG, config);
    let mut run = command("nsswarm");
    run.arg("run").env("LD_PRELOAD", library);
    let mut head = Daemon::spawn_command(&Host::local(), &mut run);
    head.until_serving();
    head.refresh();
    head
}

#[test]
fn a_block_and_an_edit_reach_the_nodes_after_the_heads_clock_is_set_back() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let head = start_head(&site.write_files(ACCOUNTS), MANUAL);
        let node = start_node();
        set_clock_back(600);
        head.refresh();

        head.host.nsswarm_exits("block u000001", 0);
        node.refresh();
        assert!(!pam::admits(&node.host, "u000001"), "the node has no block");

        site.users[2].gecos = "edited".into();
        site.write_files(ACCOUNTS);
        head.refresh();
        node.refresh();
        let line = node.host.getent("passwd", "u000002");
        assert_eq!(line, Some(site.users[2].line()));
    });
}

#[test]
fn max_age_locks_nobody_out_once_a_slow_head_is_set_right() {
    sandbox::test(|| {
        let slapd = start_slapd(&Site::generate(100));
        set_clock_back(86_400);
        let _head = start_head(&slapd.source(), BRISK);
        fs::remove_file(LAG).unwrap();

        let config = node_config(&[PUBLISHED_URL], BRISK) + "[access]\nmax_age = \"12h\"\n";
        let node = Daemon::serve_on(&Host::node("node"), &config);
        // The next full fetch is two hours away, so only the head's checks can do this.
        until_within(Duration::from_secs(10), "the node admits a user", || {
            pam::admits(&node.host, "u000001")
        });
    });
}
