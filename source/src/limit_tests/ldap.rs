use super::*;
use crate::net::mock::*;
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

/// An entry with one value.
fn numbered(id: u32, number: u32, name: &str, value: &str) -> Vec<u8> {
    let dn = format!("uid=u{number},o=x");
    entry(id, &dn, &attribute(name, &string(value)))
}

fn user(id: u32, number: u32) -> Vec<u8> {
    numbered(id, number, "uid", &format!("u{number}"))
}

/// Ends a page, always with the same cookie.
fn more(id: u32) -> Vec<u8> {
    let value = element(0x04, &element(0x30, b"\x02\x01\x00\x04\x01c"));
    let control = element(0x30, &[string("1.2.840.113556.1.4.319"), value].concat());
    let success = b"\x0a\x01\x00\x04\x00\x04\x00";
    message(id, 0x65, success, &element(0xa0, &control))
}

fn referral(id: u32, number: u32) -> Vec<u8> {
    message(id, 0x73, &string(&format!("ldap:///o={number}")), &[])
}

fn intermediate(id: u32, size: usize) -> Vec<u8> {
    message(id, 0x79, &element(0x81, &vec![0; size]), &[])
}

/// The start of a message of 64 KiB, and then one byte at a time.
fn bytewise() -> Parts {
    Box::new(once(vec![0x30, 0x83, 1, 0, 0]).chain(repeat(vec![0])))
}

impl Request {
    fn has(&self, text: &str) -> bool {
        memchr::memmem::find(&self.content, text.as_bytes()).is_some()
    }

    async fn read(socket: &mut TcpStream) -> io::Result<Self> {
        let mut size = [0, 0, 0, socket.read_u16().await? as u8];
        if let Some(digits) = size[3].checked_sub(0x80) {
            let low_bytes = &mut size[4 - usize::from(digits)..];
            socket.read_exact(low_bytes).await?;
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

/// A server that follows `script`, and pauses after each part. Where the script gives no reply, it
/// accepts a bind and finds nothing.
async fn server(
    keys: &str,
    pause: Duration,
    script: impl Fn(&Request) -> Option<Parts> + Copy + Send + 'static,
) -> Arc<dyn Server> {
    let converse = move |mut socket| async move {
        loop {
            let request = Request::read(&mut socket).await?;
            match (script(&request), request.operation) {
                (Some(parts), _) => send(&mut socket, parts, pause).await?,
                (None, BIND) => socket.write_all(&result(request.id, 0x61, 0)).await?,
                (None, _) => socket.write_all(&done(request.id)).await?,
            }
        }
    };
    let url = format!("ldap://{}", listen(converse).await);
    open(
        "ldap",
        &format!("servers = ['{url}']\nbase = 'o=x'\n{keys}"),
    )
}

/// A server that gives `script` the id of each search for users, or for a range of their values.
async fn serving_users(pause: Duration, script: fn(u32) -> Parts) -> Arc<dyn Server> {
    let script = move |request: &Request| {
        let is_for_users = request.has("posixAccount") || request.has(";range=");
        is_for_users.then(|| script(request.id))
    };
    server("", pause, script).await
}

#[tokio::test(start_paused = true)]
async fn each_step_before_the_first_search_may_not_trickle() {
    let start_tls = "start_tls = true";
    for (keys, operation, words) in [
        (start_tls, EXTENDED, "no answer to StartTLS within 5s"),
        ("", BIND, "no answer to the bind within 5s"),
        ("", SEARCH, "5s behind the least rate"),
    ] {
        let script = move |request: &Request| (request.operation == operation).then(bytewise);
        assert_refused(server(keys, SECOND, script).await, 5, words).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_may_not_trickle_in_any_way() {
    let scripts: [fn(u32) -> Parts; 7] = [
        |_| bytewise(),
        |id| Box::new((0..).map(move |number| user(id, number))),
        |id| Box::new(once([user(id, id), more(id)].concat())),
        |id| Box::new(once(more(id))),
        |id| Box::new(once([referral(id, id), done(id)].concat())),
        // These two are above the least rate, but bring nothing new.
        |id| Box::new(repeat(intermediate(id, 8192))),
        |id| Box::new(repeat(numbered(id, 0, "gecos", &"a".repeat(8192)))),
    ];
    for script in scripts {
        assert_refused(serving_users(SECOND, script).await, 35, TRICKLES).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_ranges_of_an_attribute_may_not_trickle() {
    let range = |id| -> Parts {
        // The bind, the root DSE and the base come first.
        let first = id - 4;
        let entry = numbered(id, 0, &format!("cn;range={first}-{first}"), "a");
        Box::new(once([entry, done(id)].concat()))
    };
    assert_refused(serving_users(SECOND, range).await, 35, TRICKLES).await;
}

#[tokio::test(start_paused = true)]
async fn a_search_that_goes_in_circles_is_refused_without_waiting() {
    async fn check(script: fn(u32) -> Parts, words: &str) {
        assert_refused(serving_users(AT_ONCE, script).await, 15, words).await;
    }
    check(|id| Box::new(once(more(id))), "empty pages without end").await;
    let same_page = |id| Box::new(once([user(id, 0), more(id)].concat())) as Parts;
    check(same_page, "same entries without end").await;
    let same_referral = |id| Box::new(repeat(referral(id, 0))) as Parts;
    check(same_referral, "same entries without end").await;
    let new_referrals = |id| Box::new((0..).map(move |number| referral(id, number))) as Parts;
    check(new_referrals, "more than 10000 referrals").await;
    let news = |id| Box::new(repeat(intermediate(id, 1))) as Parts;
    check(news, "intermediate responses without end").await;
    let earlier_end = |id| Box::new(repeat(done(id - 1))) as Parts;
    check(earlier_end, "other searches without end").await;
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_takes_minutes_on_a_slow_link_loads() {
    let slowly = |id| -> Parts {
        let mut bytes = Vec::from_iter((1..=2000).flat_map(|number| user(id, number)));
        bytes.extend(numbered(id, 0, "gecos", &"a".repeat(100_000)));
        bytes.extend(done(id));
        Box::new(Vec::from_iter(bytes.chunks(2048).map(Vec::from)).into_iter())
    };
    let server = serving_users(SECOND, slowly).await;
    let began = Instant::now();
    assert_eq!(count_entries(server).await.unwrap(), 2001);
    assert!(began.elapsed() > Duration::from_mins(2));
}

#[tokio::test(start_paused = true)]
async fn only_the_access_filter_may_keep_a_server_silent_for_minutes() {
    let keys = "[access]\nfilter = '(costly=1)'";
    // The pauses of 20 s after five empty parts make 100 s of silence.
    let late = |id| -> Parts { Box::new(std::iter::repeat_n(Vec::new(), 5).chain([done(id)])) };
    let costly = move |request: &Request| request.has("costly").then(|| late(request.id));
    let slow = server(keys, 20 * SECOND, costly).await;
    assert_eq!(count_entries(slow).await.unwrap(), 0);
    let silent = move |request: &Request| request.has("posixGroup").then(|| late(request.id));
    assert_refused(server(keys, 20 * SECOND, silent).await, 35, "within 30s").await;
}

#[tokio::test(start_paused = true)]
async fn a_sync_search_must_end_its_refresh_and_then_answer_heartbeats() {
    for (ends_refresh, seconds, words) in [(false, 30, TRICKLES), (true, 16, "a heartbeat")] {
        let script = move |request: &Request| {
            let name = element(0x80, b"1.3.6.1.4.1.4203.1.9.1.4");
            let info = [name, element(0x81, b"\xa1\x00")].concat();
            let refresh_done = ends_refresh.then(|| message(request.id, 0x79, &info, &[]));
            let news = repeat(intermediate(request.id, 1));
            let parts: Parts = Box::new(refresh_done.into_iter().chain(news));
            request.has("1.3.6.1.4.1.4203.1.9.1.1").then_some(parts)
        };
        let server = server("", SECOND, script).await;
        assert_fails(server.watch(&Notifier::default()), seconds, words).await;
    }
}
