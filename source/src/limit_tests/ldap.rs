use std::iter::{once, repeat};

use tokio::io::AsyncReadExt;

use super::*;
use crate::notifier::Notifier;

const BIND: u8 = 0x60;
const SEARCH: u8 = 0x63;
const EXTENDED: u8 = 0x77;
const TRICKLES: &str = "behind the least rate";

/// One message from the client. Its id is also a count of the requests so far.
struct Request {
    id: u32,
    operation: u8,
    content: Vec<u8>,
}

/// The parts of a reply, and the pause after each.
type Reply = (Box<dyn Iterator<Item = Vec<u8>> + Send>, Duration);

fn reply(parts: impl Iterator<Item = Vec<u8>> + Send + 'static, pause: Duration) -> Option<Reply> {
    Some((Box::new(parts), pause))
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    [
        &[tag, 0x84],
        &(content.len() as u32).to_be_bytes()[..],
        content,
    ]
    .concat()
}

fn string(text: &str) -> Vec<u8> {
    element(0x04, text.as_bytes())
}

fn message(id: u32, body: &[u8]) -> Vec<u8> {
    element(0x30, &[&element(0x02, &id.to_be_bytes()), body].concat())
}

fn success(tag: u8) -> Vec<u8> {
    element(tag, b"\x0a\x01\x00\x04\x00\x04\x00")
}

fn entry(id: u32, number: u32, attribute: &str, value: &str) -> Vec<u8> {
    let attribute = element(
        0x30,
        &[string(attribute), element(0x31, &string(value))].concat(),
    );
    let fields = [
        string(&format!("uid=u{number},o=x")),
        element(0x30, &attribute),
    ];
    message(id, &element(0x64, &fields.concat()))
}

fn user(id: u32, number: u32) -> Vec<u8> {
    entry(id, number, "uid", &format!("u{number}"))
}

fn done(id: u32) -> Vec<u8> {
    message(id, &success(0x65))
}

/// Ends a page, always with the same cookie.
fn more(id: u32) -> Vec<u8> {
    let value = element(0x04, &element(0x30, b"\x02\x01\x00\x04\x01c"));
    let control = element(0x30, &[string("1.2.840.113556.1.4.319"), value].concat());
    message(id, &[success(0x65), element(0xa0, &control)].concat())
}

fn referral(id: u32, number: u32) -> Vec<u8> {
    message(id, &element(0x73, &string(&format!("ldap:///o={number}"))))
}

fn intermediate(id: u32, size: usize) -> Vec<u8> {
    message(id, &element(0x79, &element(0x81, &vec![0; size])))
}

/// The start of a message of 64 KiB, and then one byte at a time.
fn bytewise() -> Option<Reply> {
    reply(
        once(vec![0x30, 0x83, 1, 0, 0]).chain(repeat(vec![0])),
        SECOND,
    )
}

impl Request {
    fn has(&self, text: &str) -> bool {
        memchr::memmem::find(&self.content, text.as_bytes()).is_some()
    }

    async fn read(socket: &mut TcpStream) -> io::Result<Self> {
        let mut size = [0, 0, 0, socket.read_u16().await? as u8];
        if let Some(digits) = size[3].checked_sub(0x80) {
            socket
                .read_exact(&mut size[4 - usize::from(digits)..])
                .await?;
        }
        let mut content = vec![0; u32::from_be_bytes(size) as usize];
        socket.read_exact(&mut content).await?;
        let (id, rest) = content[2..].split_at(content[1].into());
        Ok(Self {
            id: id.iter().fold(0, |id, &digit| id << 8 | u32::from(digit)),
            operation: rest[0],
            content,
        })
    }
}

/// A server that follows `script`. Where that gives no reply, it accepts a bind and finds nothing.
async fn server(
    keys: &str,
    script: impl Fn(&Request) -> Option<Reply> + Copy + Send + 'static,
) -> Arc<dyn Server> {
    let converse = move |mut socket| async move {
        loop {
            let request = Request::read(&mut socket).await?;
            match (script(&request), request.operation) {
                (Some((parts, pause)), _) => send(&mut socket, parts, pause).await?,
                (None, BIND) => {
                    socket
                        .write_all(&message(request.id, &success(0x61)))
                        .await?
                }
                (None, _) => socket.write_all(&done(request.id)).await?,
            }
        }
    };
    let address = listen(converse).await;
    open(&format!(
        "kind = 'ldap'\nservers = ['ldap://{address}']\nbase = 'o=x'\n{keys}"
    ))
}

/// A server that gives `script` the id of each search for users, or for a range of their values.
async fn serving_users(script: fn(u32) -> Option<Reply>) -> Arc<dyn Server> {
    let script = move |request: &Request| {
        let is_for_users = request.has("posixAccount") || request.has(";range=");
        if is_for_users {
            script(request.id)
        } else {
            None
        }
    };
    server("", script).await
}

#[tokio::test(start_paused = true)]
async fn each_step_before_the_first_search_may_not_trickle() {
    for (keys, operation, words) in [
        (
            "start_tls = true",
            EXTENDED,
            "no answer to StartTLS within 5s",
        ),
        ("", BIND, "no answer to the bind within 5s"),
        ("", SEARCH, "5s behind the least rate"),
    ] {
        let script = move |request: &Request| bytewise().filter(|_| request.operation == operation);
        assert_refused(server(keys, script).await, 5, words).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_may_not_trickle_in_any_way() {
    let scripts: [fn(u32) -> Option<Reply>; 7] = [
        |_| bytewise(),
        |id| reply((0..).map(move |number| user(id, number)), SECOND),
        |id| reply(once([user(id, id), more(id)].concat()), SECOND),
        |id| reply(once(more(id)), SECOND),
        |id| reply(once([referral(id, id), done(id)].concat()), SECOND),
        // These two are above the least rate, but bring nothing new.
        |id| reply(repeat(intermediate(id, 8192)), SECOND),
        |id| reply(repeat(entry(id, 0, "gecos", &"a".repeat(8192))), SECOND),
    ];
    for script in scripts {
        assert_refused(serving_users(script).await, 35, TRICKLES).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_ranges_of_an_attribute_may_not_trickle() {
    let range = |id| {
        // The bind, the root DSE and the base come first.
        let first = id - 4;
        let entry = entry(id, 0, &format!("cn;range={first}-{first}"), "a");
        reply(once([entry, done(id)].concat()), SECOND)
    };
    assert_refused(serving_users(range).await, 35, TRICKLES).await;
}

#[tokio::test(start_paused = true)]
async fn a_search_that_goes_in_circles_is_refused_without_waiting() {
    const AT_ONCE: Duration = Duration::ZERO;
    let scripts: [(fn(u32) -> _, _); 6] = [
        (
            |id| reply(once(more(id)), AT_ONCE),
            "empty pages without end",
        ),
        (
            |id| reply(once([user(id, 0), more(id)].concat()), AT_ONCE),
            "same entries without end",
        ),
        (
            |id| reply(repeat(referral(id, 0)), AT_ONCE),
            "same entries without end",
        ),
        (
            |id| reply((0..).map(move |n| referral(id, n)), AT_ONCE),
            "more than 10000 referrals",
        ),
        (
            |id| reply(repeat(intermediate(id, 1)), AT_ONCE),
            "intermediate responses without end",
        ),
        (
            |id| reply(repeat(done(id - 1)), AT_ONCE),
            "other searches without end",
        ),
    ];
    for (script, words) in scripts {
        assert_refused(serving_users(script).await, 15, words).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_takes_minutes_on_a_slow_link_loads() {
    let slowly = |id| {
        let mut bytes = Vec::from_iter((1..=2000).flat_map(|number| user(id, number)));
        bytes.extend(entry(id, 0, "gecos", &"a".repeat(100_000)));
        bytes.extend(done(id));
        let parts = Vec::from_iter(bytes.chunks(2048).map(Vec::from));
        reply(parts.into_iter(), SECOND)
    };
    let began = Instant::now();
    assert_eq!(
        count_entries(serving_users(slowly).await).await.unwrap(),
        2001
    );
    assert!(began.elapsed() > Duration::from_mins(2));
}

#[tokio::test(start_paused = true)]
async fn a_sync_search_must_end_its_refresh_and_then_answer_heartbeats() {
    for (ends_refresh, seconds, words) in [(false, 30, TRICKLES), (true, 16, "a heartbeat")] {
        let script = move |request: &Request| {
            let name = element(0x80, b"1.3.6.1.4.1.4203.1.9.1.4");
            let info = element(0x79, &[name, element(0x81, b"\xa1\x00")].concat());
            let refresh_done = ends_refresh.then(|| message(request.id, &info));
            let parts = refresh_done
                .into_iter()
                .chain(repeat(intermediate(request.id, 1)));
            reply(parts, SECOND).filter(|_| request.has("1.3.6.1.4.1.4203.1.9.1.1"))
        };
        let server = server("", script).await;
        assert_fails(server.watch(&Notifier::default()), seconds, words).await;
    }
}
