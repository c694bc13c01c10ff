//! Answers the module and the commands on /run/nsswarm/socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::{Key, Table};
use tokio::sync::oneshot;

use super::door::Connection;
use crate::daemon::Shared;
use crate::metrics::{self, RequestKind};
use crate::miss::Outcome;
use crate::refresh::Order;
use crate::source;

pub async fn answer(mut connection: Connection, shared: Arc<Shared>) -> io::Result<()> {
    let (mut buffer, mut filled) = ([0; MAX_FRAME_START], 0);
    let request = loop {
        filled += connection.read(&mut buffer[filled..]).await?;
        match message::decode::<Request>(&buffer[..filled]) {
            Ok(None) => {}
            Ok(Some(frame)) if frame.data_size == 0 => break frame.message,
            _ => {
                return fail(&mut connection, "this daemon does not know that request; restart it after an upgrade")
                    .await;
            }
        }
    };
    let kind = match request {
        Request::Lookup { table, key, room } => lookup(&mut connection, &shared, table, key, room).await?,
        Request::Enumerate { .. } | Request::Snapshot => {
            let generation = shared.cache.current();
            let data = generation.as_ref().and_then(|generation| match request {
                Request::Enumerate { table } => Some(generation.snapshot().records(table).ok()?.0),
                _ => Some(generation.payload()),
            });
            send(&mut connection, data.map_or(Reply::NoData, |_| Reply::Done), data.unwrap_or_default()).await?;
            RequestKind::Enumerate
        }
        Request::Status => {
            let report = Arc::clone(&shared.report.borrow());
            send(&mut connection, Reply::Done, &report).await?;
            RequestKind::Control
        }
        Request::Refresh { force, user } => {
            refresh(&mut connection, &shared, force, user).await?;
            RequestKind::Control
        }
    };
    metrics::request(kind, connection.age());
    Ok(())
}

async fn lookup(
    connection: &mut Connection,
    shared: &Shared,
    table: Table,
    key: Key<'_>,
    room: u32,
) -> io::Result<RequestKind> {
    if from_cache(connection, shared, table, key, room).await? {
        return Ok(RequestKind::Lookup);
    }
    let wanted = match (table, key) {
        (Table::Users, Key::Name(name)) => source::Key::User(name.into()),
        (Table::Users, Key::Id(uid)) => source::Key::Uid(uid),
        (Table::Groups, Key::Name(name)) => source::Key::Group(name.into()),
        (Table::Groups, Key::Id(gid)) => source::Key::Gid(gid),
        _ => return send(connection, Reply::Absent { ttl_ms: 0 }, &[]).await.map(|()| RequestKind::Lookup),
    };
    // Boxed, so that a hit does not pay for its size.
    let mut resolving = Box::pin(shared.misses.resolve(wanted, connection.uid()));
    let outcome = tokio::select! {
        biased;
        outcome = &mut resolving => outcome,
        () = async {} => {
            send(connection, Reply::Fetching { wait_ms: milliseconds(shared.misses.timeout()) }, &[]).await?;
            resolving.await
        }
    };
    let reply = match outcome {
        Outcome::Found if from_cache(connection, shared, table, key, room).await? => return Ok(RequestKind::Miss),
        Outcome::Found => Reply::Unconfirmed { pause_ms: 0 },
        Outcome::Absent { ttl } => Reply::Absent { ttl_ms: milliseconds(ttl) },
        Outcome::Unconfirmed { pause } => Reply::Unconfirmed { pause_ms: milliseconds(pause) },
    };
    send(connection, reply, &[]).await.map(|()| RequestKind::Miss)
}

/// Replies, unless the snapshot lacks the key.
async fn from_cache(
    connection: &mut Connection,
    shared: &Shared,
    table: Table,
    key: Key<'_>,
    room: u32,
) -> io::Result<bool> {
    let generation = shared.cache.current();
    match generation.as_ref().map(|generation| generation.snapshot().find(table, key)) {
        Some(Ok(None)) => return Ok(false),
        Some(Ok(Some(record))) if record.text().len() > room as usize => send(connection, Reply::TooSmall, &[]).await?,
        Some(Ok(Some(record))) => send(connection, Reply::Done, record.bytes()).await?,
        None | Some(Err(_)) => send(connection, Reply::NoData, &[]).await?,
    }
    Ok(true)
}

async fn refresh(connection: &mut Connection, shared: &Shared, force: bool, user: Option<&[u8]>) -> io::Result<()> {
    if ![0, nix::unistd::geteuid().as_raw()].contains(&connection.uid()) {
        return fail(connection, "only root and the daemon's own user may order a refresh; use sudo").await;
    }
    loop {
        let (done, result) = oneshot::channel();
        if shared.orders.send(Order::Refresh { force, user: user.map(Vec::from), done }).is_err() {
            return fail(connection, "the daemon is stopping; try again once it runs").await;
        }
        match result.await {
            Ok(Ok(())) => return send(connection, Reply::Done, &[]).await,
            Ok(Err(cause)) => return fail(connection, &cause).await,
            // A reload drops the work under way, so it is ordered again.
            Err(_) => {}
        }
    }
}

async fn fail(connection: &mut Connection, cause: &str) -> io::Result<()> {
    send(connection, Reply::Failed, cause.as_bytes()).await
}

async fn send(connection: &mut Connection, reply: Reply, data: &[u8]) -> io::Result<()> {
    let mut buffer = [0; MAX_FRAME_START];
    let start = message::encode(reply, data.len(), &mut buffer).ok_or(io::ErrorKind::InvalidInput)?;
    connection.write(&[start, data]).await
}

fn milliseconds(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
