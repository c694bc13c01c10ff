//! One connection: one request, and at most one reply. To close with no reply sends glibc to its
//! normal path.

use std::io;
use std::os::fd::AsFd;

use nsswarm_core::account_key::AccountKey;

use super::account::Key;
use super::decide::Decision;
use super::inputs::Inputs;
use super::maps::Maps;
use super::wire::{self, ByteOrder, MAX_REQUEST, Request};
use crate::miss::Resolution;
use crate::serve::connection::Connection;

const REQUESTS: &str = "nsswarm_nscd_requests_total";

pub(super) async fn respond(
    mut connection: Connection,
    inputs: &Inputs,
    maps: &Maps,
) -> io::Result<()> {
    let (mut bytes, mut length) = ([0; MAX_REQUEST], 0);
    let request = loop {
        length += connection.read(&mut bytes[length..]).await?;
        match wire::parse(&bytes[..length]) {
            Ok(Some(request)) => break request,
            Ok(None) => {}
            Err(wire::Malformed) => break Request::Other,
        }
    };
    // So that a program which starts after `useradd` has ended cannot be ahead of us.
    inputs.catch_up();
    match request {
        Request::Lookup(key, order) => {
            let reply = look_up(key, order, &connection, inputs, maps).await;
            if reply.is_empty() {
                Ok(())
            } else {
                connection.write(&[&reply]).await
            }
        }
        Request::Map(database) => {
            let Some(offer) = maps.offer(database) else {
                return Ok(());
            };
            count("map");
            connection
                .write_with_descriptor(&wire::map_reply(database, offer.size), offer.file.as_fd())
                .await
        }
        Request::Invalidate => connection.write(&[&wire::DONE]).await,
        Request::Other => {
            count("other");
            Ok(())
        }
    }
}

#[derive(Default)]
struct Response {
    reply: Vec<u8>,
    is_final: bool,
    is_worth_fetching: bool,
}

async fn look_up(
    key: Key<'_>,
    order: ByteOrder,
    caller: &Connection,
    inputs: &Inputs,
    maps: &Maps,
) -> Vec<u8> {
    let mut response = judge(key, order, inputs);
    let mut is_confirmed = true;
    if let Some(wanted) = response
        .is_worth_fetching
        .then(|| directory_key(key))
        .flatten()
    {
        is_confirmed = !matches!(
            inputs.misses.resolve(wanted, caller.uid()).await,
            Resolution::Unconfirmed { .. }
        );
        response = judge(key, order, inputs);
    }
    count(if response.is_final {
        "answered"
    } else {
        "handed_back"
    });
    if !response.is_final && is_confirmed {
        maps.hand_back(key);
    }
    response.reply
}

fn judge(key: Key, order: ByteOrder, inputs: &Inputs) -> Response {
    let response = inputs.view(|view| {
        let Decision {
            answer,
            is_final,
            is_worth_fetching,
        } = view.decide(key);
        let mut reply = Vec::with_capacity(256);
        match answer {
            Some(answer) => wire::write_answer(&answer, is_final, order, &mut reply),
            None if is_final || order == ByteOrder::Swapped => {
                wire::write_absent(key, order, &mut reply)
            }
            // `found = -1` with no account would be an error to musl. After silence it finds
            // nothing, or asks again.
            None => {}
        }
        Response {
            reply,
            is_final,
            is_worth_fetching,
        }
    });
    response.unwrap_or_default()
}

fn directory_key(key: Key) -> Option<AccountKey> {
    match key {
        Key::User(name) => Some(AccountKey::User(name.to_vec())),
        Key::Uid(uid) => Some(AccountKey::Uid(uid)),
        Key::Group(name) => Some(AccountKey::Group(name.to_vec())),
        Key::Gid(gid) => Some(AccountKey::Gid(gid)),
        Key::GroupsOf(_) => None,
    }
}

/// Makes each series exist, so that `increase()` sees its first step.
pub(super) fn describe_metrics() {
    metrics::describe_counter!(
        REQUESTS,
        "Requests on nscd's socket, by result. Hits in the shared maps are not seen."
    );
    for result in ["map", "answered", "handed_back", "other"] {
        metrics::counter!(REQUESTS, "result" => result).increment(0);
    }
}

fn count(result: &'static str) {
    metrics::counter!(REQUESTS, "result" => result).increment(1);
}
