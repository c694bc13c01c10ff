//! Answers the module and the commands on /run/nsswarm/socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::node::AdminCommand;
use nsswarm_core::account_key::AccountKey;
use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::{Key, Table};
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::connection::Connection;
use crate::command::{Command, Done};
use crate::metrics::{self, RequestKind};
use crate::miss::Resolution;

const STOPPING: &str = "the daemon is stopping; try again once it runs";

/// Takes orders to reload the configuration to the thread that reads it.
pub type Reloads = mpsc::UnboundedSender<Done>;

pub async fn answer(
    mut connection: Connection,
    shared: Arc<Shared>,
    reloads: Reloads,
) -> io::Result<()> {
    let (mut buffer, mut filled) = ([0; MAX_FRAME_START], 0);
    let request = loop {
        filled += connection.read(&mut buffer[filled..]).await?;
        match message::decode::<Request>(&buffer[..filled]) {
            Ok(None) => {}
            Ok(Some(frame)) if frame.data_size == 0 => break frame.message,
            _ => {
                return fail(
                    &mut connection,
                    "this daemon does not know that request; restart it after an upgrade",
                )
                .await;
            }
        }
    };
    let kind = match request {
        Request::Lookup { table, key, room } => {
            lookup(&mut connection, &shared, table, key, room).await?
        }
        Request::Enumerate { .. } | Request::Snapshot => {
            let payload = shared.cache.current();
            let data = payload.as_ref().and_then(|payload| match request {
                Request::Enumerate { table } => Some(payload.snapshot().records(table).ok()?.0),
                _ => Some(payload.bytes()),
            });
            send(
                &mut connection,
                data.map_or(Reply::NoData, |_| Reply::Done),
                data.unwrap_or_default(),
            )
            .await?;
            RequestKind::Enumerate
        }
        Request::Status => {
            let report = Arc::clone(&shared.report.borrow());
            send(&mut connection, Reply::Done, &report).await?;
            RequestKind::Control
        }
        _ if ![0, nix::unistd::geteuid().as_raw()].contains(&connection.uid()) => {
            let cause = "only root and the daemon's own user may order a refresh, or anything else; use sudo";
            fail(&mut connection, cause).await?;
            RequestKind::Control
        }
        Request::Explain { name, group } => {
            explain(&mut connection, &shared, name, group).await?;
            RequestKind::Control
        }
        _ => {
            order(&mut connection, &shared, &reloads, request).await?;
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
        (Table::Users, Key::Name(name)) => AccountKey::User(name.into()),
        (Table::Users, Key::Id(uid)) => AccountKey::Uid(uid),
        (Table::Groups, Key::Name(name)) => AccountKey::Group(name.into()),
        (Table::Groups, Key::Id(gid)) => AccountKey::Gid(gid),
        _ => {
            return send(connection, Reply::Absent { ttl_ms: 0 }, &[])
                .await
                .map(|()| RequestKind::Lookup);
        }
    };
    // Boxed, so that a hit does not pay for its size.
    let mut resolving = Box::pin(shared.misses.resolve(wanted, connection.uid()));
    let resolution = tokio::select! {
        biased;
        resolution = &mut resolving => resolution,
        () = async {} => {
            send(connection, Reply::Fetching { wait_ms: milliseconds(shared.misses.timeout()) }, &[]).await?;
            resolving.await
        }
    };
    let reply = match resolution {
        Resolution::Found if from_cache(connection, shared, table, key, room).await? => {
            return Ok(RequestKind::Miss);
        }
        Resolution::Found => Reply::Unconfirmed { pause_ms: 0 },
        Resolution::Absent { ttl } => Reply::Absent {
            ttl_ms: milliseconds(ttl),
        },
        Resolution::Unconfirmed { pause } => Reply::Unconfirmed {
            pause_ms: milliseconds(pause),
        },
    };
    send(connection, reply, &[])
        .await
        .map(|()| RequestKind::Miss)
}

/// Replies, unless the snapshot lacks the key.
async fn from_cache(
    connection: &mut Connection,
    shared: &Shared,
    table: Table,
    key: Key<'_>,
    room: u32,
) -> io::Result<bool> {
    let payload = shared.cache.current();
    match payload
        .as_ref()
        .map(|payload| payload.snapshot().find(table, key))
    {
        Some(Ok(None)) => return Ok(false),
        Some(Ok(Some(record))) if record.text().len() > room as usize => {
            send(connection, Reply::TooSmall, &[]).await?
        }
        Some(Ok(Some(record))) => send(connection, Reply::Done, record.bytes()).await?,
        None | Some(Err(_)) => send(connection, Reply::NoData, &[]).await?,
    }
    Ok(true)
}

async fn explain(
    connection: &mut Connection,
    shared: &Shared,
    name: &[u8],
    is_group: bool,
) -> io::Result<()> {
    let key = if is_group {
        AccountKey::Group(name.into())
    } else {
        AccountKey::User(name.into())
    };
    let (done, provenance) = oneshot::channel();
    let _ = shared.commands.send(Command::Explain(key, done));
    match provenance.await {
        Ok(provenance) => send(connection, Reply::Done, &serde_json::to_vec(&provenance)?).await,
        Err(_) => fail(connection, STOPPING).await,
    }
}

/// Passes an admin's order on, and replies once it is carried out.
async fn order(
    connection: &mut Connection,
    shared: &Shared,
    reloads: &Reloads,
    request: Request<'_>,
) -> io::Result<()> {
    loop {
        let (done, result) = oneshot::channel();
        let to_engine = |order| shared.commands.send(order).is_ok();
        let is_sent = match request {
            Request::Refresh { force, user } => to_engine(Command::Refresh {
                force,
                user: user.map(Vec::from),
                done,
            }),
            Request::Pin { id } => to_engine(Command::Admin(AdminCommand::Pin(id.into()), done)),
            Request::Unpin => to_engine(Command::Admin(AdminCommand::Unpin, done)),
            Request::Block { user } => {
                to_engine(Command::Admin(AdminCommand::Block(user.into()), done))
            }
            Request::Unblock { user } => {
                to_engine(Command::Admin(AdminCommand::Unblock(user.into()), done))
            }
            Request::Reload => reloads.send(done).is_ok(),
            _ => return fail(connection, "that request is no order").await,
        };
        if !is_sent {
            return fail(connection, STOPPING).await;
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
    let start =
        message::encode(reply, data.len(), &mut buffer).ok_or(io::ErrorKind::InvalidInput)?;
    connection.write(&[start, data]).await
}

fn milliseconds(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
