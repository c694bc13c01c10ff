//! Thousands of clients wait behind nginx, each on its own connection. They ask as nodes do, and
//! fetch no files.

use std::collections::HashMap;
use std::fs;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nsswarm::bundle::keys::TrustedKeys;
use nsswarm::bundle::long_poll::{CURSOR_HEADER, FIRST_CURSOR, PATH};
use nsswarm::bundle::manifest::Manifest;
use nsswarm_core::PayloadId;
use nsswarm_lab::nginx::{Nginx, PRINTED_FOLDER};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;

use super::head::{Head, PATIENCE};
use super::report::ToTheCrowd;
use super::{KEY, Options};
use crate::live_files::snapshot_id;
use crate::output::Progress;

/// Opens each manifest once for all clients, since real nodes do that side by side.
struct Manifests {
    keys: TrustedKeys,
    opened: Mutex<HashMap<String, PayloadId>>,
}

impl Manifests {
    /// The id of the snapshot that a manifest names. `None` if it has not arrived whole.
    fn snapshot_of(&self, text: &str) -> Option<PayloadId> {
        let mut opened = self.opened.lock().ok()?;
        if let Some(id) = opened.get(text) {
            return Some(*id);
        }
        let manifest = Manifest::verify(text.as_bytes(), &self.keys).ok()?;
        let id = manifest.payload().ok()?.id;
        opened.insert(text.to_owned(), id);
        Some(id)
    }
}

/// A client has heard of another snapshot.
struct Told {
    id: PayloadId,
    time: SystemTime,
}

pub fn measure(
    head: &mut Head,
    nginx: &Nginx,
    options: &Options,
    progress: &Progress,
) -> Result<ToTheCrowd> {
    let mut logged = nginx.requests().len();
    // The clients have one thread, which leaves a core to nginx.
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let manifests = Arc::new(Manifests {
        keys: TrustedKeys::load(&[format!("{KEY}.pub").into()])?,
        opened: Mutex::default(),
    });
    let (sender, told) = channel();
    for _ in 0..options.clients {
        let stream = runtime.block_on(TcpStream::connect("127.0.0.1:80"))?;
        let (sender, manifests) = (sender.clone(), Arc::clone(&manifests));
        runtime.spawn(async move {
            if let Err(error) = wait(stream, &manifests, &sender).await {
                let _ = sender.send(Err(error));
            }
        });
    }
    until_all_told(head, &told, options.clients)?;

    let mut figures = ToTheCrowd {
        clients: options.clients,
        seconds: Vec::new(),
        requests_to_the_head: Vec::new(),
    };
    for _ in 0..options.rounds {
        sleep(Duration::from_millis(500));
        let change = head.edit();
        head.until_served(&change)?;
        let span = until_all_told(head, &told, options.clients)?;
        let published = fs::metadata(format!("{PRINTED_FOLDER}/manifest"))?.modified()?;
        // If the head has renewed the manifest meanwhile, the file's time is that of the renewal.
        let published = published.min(span.first);
        figures
            .seconds
            .push(span.last.duration_since(published)?.as_secs_f64());
        // The first round's count includes the clients' first requests.
        let requests = nginx.requests().split_off(logged);
        logged += requests.len();
        let passed_on = requests.iter().filter(|request| request.was_passed_on);
        figures.requests_to_the_head.push(passed_on.count());
        progress.step();
    }
    Ok(figures)
}

/// When the first and the last client were told.
struct Span {
    first: SystemTime,
    last: SystemTime,
}

/// Waits until every client has heard of the snapshot that the head serves.
fn until_all_told(head: &Head, told: &Receiver<Result<Told>>, clients: u32) -> Result<Span> {
    let wanted = snapshot_id(&head.daemon.host).context("the head has no snapshot")?;
    let mut times = Vec::new();
    while times.len() < clients as usize {
        let told = told
            .recv_timeout(PATIENCE)
            .context("a client was not told")??;
        if told.id == wanted {
            times.push(told.time);
        }
    }
    times.sort();
    Ok(Span {
        first: times[0],
        last: times[times.len() - 1],
    })
}

/// One client, which asks again after each answer.
async fn wait(
    mut stream: TcpStream,
    manifests: &Manifests,
    told: &Sender<Result<Told>>,
) -> Result<()> {
    let mut cursor = FIRST_CURSOR.to_string();
    let mut known = None;
    loop {
        let request = format!("GET /accounts/{PATH}{cursor} HTTP/1.1\r\nHost: head\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let (next_cursor, id) = read_answer(&mut stream, manifests).await?;
        cursor = next_cursor;
        if known.replace(id) != Some(id) {
            let time = SystemTime::now();
            let _ = told.send(Ok(Told { id, time }));
            // A node pauses for as long, while it fetches the patch.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

async fn read_answer(stream: &mut TcpStream, manifests: &Manifests) -> Result<(String, PayloadId)> {
    let mut bytes = Vec::with_capacity(1024);
    loop {
        ensure!(
            stream.read_buf(&mut bytes).await? > 0,
            "nginx closed a connection"
        );
        let Some((headers, body)) = str::from_utf8(&bytes)?.split_once("\r\n\r\n") else {
            continue;
        };
        let mut fields = headers.lines().filter_map(|line| line.split_once(": "));
        let cursor = fields.find(|(name, _)| name.eq_ignore_ascii_case(CURSOR_HEADER));
        let (_, cursor) = cursor.with_context(|| format!("nginx answered {headers}"))?;
        if let Some(id) = manifests.snapshot_of(body) {
            return Ok((cursor.to_owned(), id));
        }
    }
}
