use super::*;

const ALL: u32 = 8;
const ORDER: u32 = 10;
const FOUND: u32 = 1;
const NO_MAP: u32 = -1_i32 as u32;
const LAST_FRAGMENT: u32 = 1 << 31;

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// A fragment that is not the last.
fn fragment(content: &[u8]) -> Vec<u8> {
    [&words(&[content.len() as u32]), content].concat()
}

fn user(number: u32) -> Vec<u8> {
    let name = format!("u{number:07}");
    let line = format!("{name}:x:{}:100:Ana:/:/sh", 10_000 + number);
    let mut record = words(&[1, FOUND]);
    for text in [line, name] {
        record.extend(words(&[text.len() as u32]));
        record.extend(text.bytes());
        record.resize(record.len().next_multiple_of(4), 0);
    }
    fragment(&record)
}

/// A server whose reply to `procedure` for passwd.byname is a header and then the fragments from
/// `script`. Its other maps are empty.
async fn server(procedure: u32, script: fn() -> Parts, pause: Duration) -> Arc<dyn Server> {
    let converse = move |mut socket: TcpStream| async move {
        loop {
            let size = socket.read_u32().await? & !LAST_FRAGMENT;
            let mut call = vec![0; size as usize];
            socket.read_exact(&mut call).await?;
            let is_call_of = |procedure| call[20..24] == words(&[procedure]);
            let is_for = |map: &str| memchr::memmem::find(&call, map.as_bytes()).is_some();
            let header = [&call[..4], &words(&[1, 0, 0, 0, 0])].concat();
            socket.write_all(&fragment(&header)).await?;
            if is_call_of(procedure) && is_for("passwd.byname") {
                send(&mut socket, script(), pause).await?;
            }
            let results = match is_call_of(ORDER) {
                true if is_for("netgroup") => [NO_MAP, 0],
                true => [FOUND, 1],
                false => [0, 0],
            };
            let last = words(&[LAST_FRAGMENT | 8, results[0], results[1]]);
            socket.write_all(&last).await?;
        }
    };
    let address = listen(converse).await;
    open("nis", &format!("domain = 'x'\nservers = ['{address}']"))
}

#[tokio::test(start_paused = true)]
async fn a_map_may_not_trickle_in_any_way() {
    let scripts: [fn() -> Parts; 4] = [
        || Box::new((0..).map(user)),
        || Box::new((0..).flat_map(user).map(|byte| vec![byte])),
        || Box::new(repeat(fragment(&[]))),
        // This is above the least rate, but brings nothing new.
        || Box::new(repeat(user(0).repeat(40))),
    ];
    for script in scripts {
        let server = server(ALL, script, SECOND).await;
        assert_refused(server, 11, "10s behind the least rate").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_map_that_goes_in_circles_is_refused_without_waiting() {
    let circle = server(ALL, || Box::new((0..500).cycle().map(user)), AT_ONCE).await;
    assert_refused(circle, 1, "same entries without end").await;
    let empty = server(ALL, || Box::new(repeat(fragment(&[]))), AT_ONCE).await;
    assert_refused(empty, 1, "empty fragments without end").await;
}

#[tokio::test(start_paused = true)]
async fn a_short_reply_must_end() {
    let endless = || {
        let order = fragment(&words(&[FOUND, 1]));
        Box::new(once(order).chain(repeat(fragment(&[0; 4])))) as Parts
    };
    let slow = server(ORDER, endless, SECOND).await;
    assert_refused(slow, 5, "5s behind the least rate").await;
    assert_refused(server(ORDER, endless, AT_ONCE).await, 1, "is not RPC").await;
}

#[tokio::test(start_paused = true)]
async fn a_map_that_takes_minutes_on_a_slow_link_loads() {
    let users = || Box::new((0..4000).map(user)) as Parts;
    let server = server(ALL, users, Duration::from_millis(30)).await;
    let began = Instant::now();
    assert_eq!(count_entries(server).await.unwrap(), 4000);
    assert!(began.elapsed() >= Duration::from_mins(2));
}
