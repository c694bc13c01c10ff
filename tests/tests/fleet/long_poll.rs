//! The head holds a request until there is news, and nginx gives its answer to every node.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nsswarm_lab::command::PATIENCE;
use nsswarm_lab::nginx::{Nginx, PRINTED_LISTEN, Printed};
use nsswarm_lab::{Daemon, sandbox, timed, until, write};

use crate::common::*;

const LISTENER_URL: &str = "http://127.0.0.1:19277/";
const NGINX: &str = "127.0.0.1:80";

fn start_nodes(count: usize, url: &str) -> Vec<Daemon> {
    let config = node_config(&[url], WATCHING);
    let names = (0..count).map(|number| format!("n{number}"));
    let nodes: Vec<_> = names.map(|name| start_node(&name, &config)).collect();
    nodes.iter().for_each(until_waiting);
    nodes
}

fn found_by(node: &Daemon) -> String {
    node.status()["found_by"].to_string()
}

#[track_caller]
fn until_waiting(node: &Daemon) {
    until("the node has a request waiting", || {
        found_by(node).contains("a request that waits")
    });
}

fn send(address: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let text = format!("{request} HTTP/1.1\r\nHost: head\r\nConnection: close\r\n\r\n");
    // A server may refuse a request before it has read all of it.
    let _ = stream.write_all(text.as_bytes());
    stream
}

fn answer(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The request that the head holds now. `folder` is the path of the folder at `address`.
fn held_request(address: &str, folder: &str) -> String {
    let first = answer(send(address, &format!("GET {folder}next/0")));
    let mut lines = first.lines();
    let cursor = lines.find_map(|line| line.strip_prefix("nsswarm-ticket: "));
    format!("GET {folder}next/{}", cursor.expect(&first))
}

fn assert_changes_ring_through(printed: Printed) {
    let mut head = Head::start_with(IDLE, &listen());
    let mut nginx = Nginx::as_printed(printed);
    let nodes = start_nodes(3, &nginx.url());
    let ana = head.add_user("ana");
    until_equal(&head.daemon, &nodes);
    assert_eq!(nodes[2].host.getent("passwd", "ana"), ana);

    // Each of these changes is made while the nodes cannot hear of it.
    nginx.kill();
    head.add_user("bob");
    nginx.restart();
    until_equal(&head.daemon, &nodes);
    head.daemon.kill();
    head.site.users.remove(3);
    head.site.write_files(ACCOUNTS);
    head.daemon.restart();
    head.add_user("cy");
    until_equal(&head.daemon, &nodes);
    assert_eq!(nodes[2].host.getent("passwd", "u000003"), None);

    let requests = nginx.requests();
    let wholes = requests.iter().filter(|it| it.path.ends_with(".zst"));
    assert_eq!(wholes.count(), 2 * nodes.len(), "{requests:#?}");
    assert!(nodes.iter().all(|node| node.health() == 0));
}

#[test]
fn changes_ring_through_nginx_on_the_head_and_through_restarts() {
    sandbox::test(|| assert_changes_ring_through(Printed::OnTheHead));
}

#[test]
fn changes_ring_through_nginx_on_another_host_and_through_restarts() {
    sandbox::test(|| assert_changes_ring_through(Printed::OnAnotherHost));
}

#[test]
fn nginx_passes_on_one_of_many_waiting_requests() {
    sandbox::test(|| {
        let mut head = Head::start_with(IDLE, &listen());
        let nginx = Nginx::as_printed(Printed::OnTheHead);
        let request = held_request(NGINX, "/accounts/");
        let clients: Vec<_> = (0..500).map(|_| send(NGINX, &request)).collect();
        head.add_user("ana");
        let manifest = std::fs::read_to_string(MANIFEST).unwrap();
        for client in clients {
            assert!(answer(client).ends_with(&manifest));
        }
        until("nginx has logged them", || nginx.requests().len() == 501);
        let passed_on = nginx.requests().into_iter().filter(|it| it.was_passed_on);
        assert!((2..=5).contains(&passed_on.count()));
    });
}

#[test]
fn a_change_costs_a_node_two_small_requests_and_a_storm_is_gathered() {
    sandbox::test(|| {
        let mut head = Head::start_with(IDLE, &listen());
        let nginx = Nginx::as_printed(Printed::OnTheHead);
        let nodes = start_nodes(1, &nginx.url());
        until("nginx has logged the start", || {
            nginx
                .requests()
                .iter()
                .any(|it| it.path.ends_with("next/0"))
        });
        let before = nginx.requests().len();
        // A check that finds nothing renews the manifest, and must wake nobody yet.
        head.daemon.refresh();
        head.add_user("ana");
        until_equal(&head.daemon, &nodes);
        until("nginx has logged them", || {
            nginx.requests().len() >= before + 2
        });
        let requests = nginx.requests().split_off(before);
        let bytes: u64 = requests.iter().map(|it| it.bytes_in + it.bytes_out).sum();
        assert!(requests.len() == 2 && bytes <= 4096, "{requests:#?}");

        let ((), took) = timed(|| {
            for number in 0..30 {
                head.add_user(&format!("new{number}"));
            }
            until_equal(&head.daemon, &nodes);
        });
        let requests = nginx.requests().split_off(before + 2);
        let polls = requests.iter().filter(|it| it.path.contains("/next/"));
        assert!(polls.count() as u64 <= took.as_secs() + 2, "{requests:#?}");
        assert!(!requests.iter().any(|it| it.path.ends_with(".zst")));
    });
}

#[test]
fn nodes_poll_where_there_is_no_long_poll() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let nginx = Nginx::start(8080, FOLDER);
        let config = node_config(&[&nginx.url()], BRISK);
        let nodes = [
            start_node("watching", &config),
            start_node(
                "polling",
                &config.replace("on_miss", "watch = false\non_miss"),
            ),
        ];
        let long_polls = || {
            let requests = nginx.requests().into_iter();
            requests.filter(|it| it.path.contains("/next/")).count()
        };
        head.add_user("ana");
        until_equal(&head.daemon, &nodes);
        assert_eq!(long_polls(), 0);
        assert!(found_by(&nodes[0]).contains("set `listen`"));

        // Now the head offers a long poll, and the web server knows nothing of it, as an object
        // store would not.
        let source = head.site.write_files(ACCOUNTS);
        head.daemon
            .reload(&(head_config(&source, KEY, IDLE) + &listen()));
        until("the node names the cure", || {
            found_by(&nodes[0]).contains("pass next/ on")
        });
        head.add_user("bob");
        until_equal(&head.daemon, &nodes);
        // This outlasts the pause after which a lost watch would be tried again.
        sleep(Duration::from_millis(2500));
        assert_eq!(long_polls(), 1);
        assert_eq!(nodes[0].health(), 0);
    });
}

#[test]
fn a_request_that_died_in_silence_is_noticed_and_made_anew() {
    sandbox::test(|| {
        let mut head = Head::start_with(IDLE, &listen());
        // This server answers once as the head does, and then leaves each request open for ever.
        let silent = TcpListener::bind("127.0.0.1:8081").unwrap();
        let directives = "location /accounts/next/ { proxy_pass http://127.0.0.1:8081/next/; }";
        let nginx = Nginx::start_with(8080, FOLDER, None, directives);
        let node = start_node("n1", &node_config(&[&nginx.url()], BRISK));
        let (mut first, _) = silent.accept().unwrap();
        assert!(first.read(&mut [0; 1024]).unwrap() > 0);
        let real = answer(send(PRINTED_LISTEN, "GET /next/0"));
        first.write_all(real.as_bytes()).unwrap();
        drop(first);
        let _held = silent.accept().unwrap();
        until_waiting(&node);

        let ana = head.add_user("ana");
        until("a poll brings the change", || {
            node.host.getent("passwd", "ana") == ana
        });
        until("the node gives up on its request", || {
            found_by(&node).contains("did not bring")
        });
        silent.set_nonblocking(true).unwrap();
        until("the node asks again", || silent.accept().is_ok());
    });
}

#[test]
fn the_listener_serves_only_bundles_and_outlasts_idle_connections() {
    sandbox::test(|| {
        let mut head = Head::start_with(IDLE, &listen());
        write(format!("{FOLDER}/notes"), "private");
        let whole = manifest().payloads[0].file_name();
        for (request, status) in [
            ("GET /manifest", "200"),
            (&format!("HEAD /{whole}"), "200"),
            (&format!("GET /{}.zst", "0".repeat(64)), "404"),
            ("GET /", "404"),
            ("GET /notes", "404"),
            ("GET /../../keys/fleet.key", "404"),
            (&format!("GET /{whole}/../{whole}"), "404"),
            ("GET /next/soon", "404"),
            ("PUT /manifest", "405"),
        ] {
            let answer = answer(send(PRINTED_LISTEN, request));
            assert_eq!(answer.split(' ').nth(1), Some(status), "{request}");
        }
        let too_long = format!("GET /manifest?{}", "x".repeat(60_000));
        assert!(!answer(send(PRINTED_LISTEN, &too_long)).contains("nsswarm-manifest"));

        let nodes = start_nodes(1, LISTENER_URL);
        let waiting = send(PRINTED_LISTEN, &held_request(PRINTED_LISTEN, "/"));
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let _idle: Vec<_> = (0..1500)
            .map(|_| TcpStream::connect(PRINTED_LISTEN).unwrap())
            .collect();
        assert!(answer(send(PRINTED_LISTEN, "GET /manifest")).contains("nsswarm-manifest"));
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", head.daemon.pid()));
        assert!(descriptors.unwrap().count() < 1100);
        head.add_user("ana");
        assert!(answer(waiting).contains("nsswarm-manifest"));
        until_equal(&head.daemon, &nodes);
    });
}

#[test]
fn one_connection_carries_several_requests_and_is_closed_when_idle() {
    sandbox::test(|| {
        let _head = Head::start_with(IDLE, &listen());
        let mut stream = TcpStream::connect(PRINTED_LISTEN).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let requests = ["next/0", "manifest"].map(|name| format!("GET /{name} HTTP/1.1\r\n\r\n"));
        stream.write_all(requests.concat().as_bytes()).unwrap();
        let mut answers = Vec::new();
        stream.read_to_end(&mut answers).unwrap();
        let answers = String::from_utf8_lossy(&answers);
        assert_eq!(answers.matches("HTTP/1.1 200").count(), 2, "{answers}");
    });
}

#[test]
fn a_head_that_cannot_listen_is_degraded_until_it_can() {
    sandbox::test(|| {
        let squatter = TcpListener::bind(PRINTED_LISTEN).unwrap();
        let head = Head::start_with(BRISK, &listen());
        let status = head.daemon.nsswarm(&["status"]);
        assert_eq!(status.code(), 1);
        assert!(status.text().contains("change [publish] listen"));
        drop(squatter);
        until("the head is healthy", || head.daemon.health() == 0);
        assert!(answer(send(PRINTED_LISTEN, "GET /manifest")).contains("nsswarm-manifest"));
        assert!(manifest().has_long_poll);

        let source = head.site.write_files(ACCOUNTS);
        head.daemon.reload(&head_config(&source, KEY, BRISK));
        until("the listener is gone", || {
            TcpStream::connect(PRINTED_LISTEN).is_err() && !manifest().has_long_poll
        });
    });
}
