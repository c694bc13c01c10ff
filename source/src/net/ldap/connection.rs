//! One connection to a server. It has no task of its own: it reads only when asked, and dropping it
//! closes it.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use nsswarm_core::text::printable;
use nsswarm_core::{Failure, Fault};
use tokio::io::AsyncWriteExt;

use super::ber::Malformed;
use super::bind::Seal;
use super::{Body, Control, Inbox, LdapResult, Message, Query, Record, Reply, code, request};
use crate::ldap::dn;
use crate::net::deadline::{Deadline, Limits};
use crate::net::tcp::{self, QUICK_STEP, Stream, within};

/// An answer with more replies than this is read in batches.
const LONG_ANSWER: u64 = 100;

/// Names a search among those under way on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SearchId(u32);

pub(crate) struct Connection {
    server: String,
    /// The address of the other end.
    pub(super) address: IpAddr,
    /// The server's certificate in DER, or `None` without TLS.
    pub(super) certificate: Option<Vec<u8>>,
    stream: Stream,
    /// The layer that a Kerberos bind puts on the stream.
    seal: Option<Seal>,
    pub(super) inbox: Inbox,
    /// Whether searches ask only which attributes an entry has, and not for their values.
    pub(crate) types_only: bool,
    last_id: u32,
    /// Whether a request was given up halfway, after which no other can be made.
    is_torn: bool,
}

impl Connection {
    pub(super) fn new(server: &str, address: IpAddr, stream: Stream) -> Self {
        Self {
            server: server.to_owned(),
            address,
            certificate: None,
            stream,
            seal: None,
            inbox: Inbox::default(),
            types_only: false,
            last_id: 0,
            is_torn: false,
        }
    }

    /// The URL of the server at the other end.
    pub(crate) fn server(&self) -> &str {
        &self.server
    }

    /// Runs one search to its end, and hands each entry, referral and intermediate reply to `each`.
    ///
    /// Replies to other searches are lost meanwhile, so use [`start`](Self::start) beside a
    /// long-lived one.
    pub(crate) async fn search(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
        deadline: &mut Deadline,
        mut each: impl FnMut(Reply) -> Result<(), Failure> + Send,
    ) -> Result<LdapResult, Failure> {
        let search = self.start(query, controls).await?;
        self.is_torn = true;
        let mut replies = 0;
        loop {
            replies += 1;
            let reply = self.next_within(deadline);
            let reply = match replies > LONG_ANSWER {
                true => in_batches(reply).await,
                false => reply.await,
            };
            match reply? {
                (id, _) if id != search => deadline.add_useless("replies to other searches")?,
                (_, Reply::Done(outcome)) => {
                    self.is_torn = false;
                    return Ok(outcome);
                }
                (_, reply) => each(reply)?,
            }
        }
    }

    /// Runs a search for the entry that is its base.
    ///
    /// lldap ignores the scope at its suffix and sends every account, so entries with other DNs are
    /// passed over. One that comes alone counts, since a server may spell the DN in its own way.
    pub(crate) async fn search_one(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
        deadline: &mut Deadline,
    ) -> Result<(LdapResult, Option<Record>), Failure> {
        let base = dn::normal(query.base.as_bytes());
        let (mut asked, mut other) = (None, None);
        let mut count = 0_u64;
        let keep = |reply| {
            if let Reply::Entry(record) = reply {
                count += 1;
                if dn::normal(&record.dn) != base {
                    other = Some(record);
                } else if asked.replace(record).is_some() {
                    return Err(Malformed.into());
                }
            }
            Ok(())
        };
        let outcome = self.search(query, controls, deadline, keep).await?;
        Ok((outcome, asked.or(other.filter(|_| count == 1))))
    }

    /// As [`search_one`](Self::search_one), for a search that costs the server no work.
    pub(crate) async fn probe(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
    ) -> Result<(LdapResult, Option<Record>), Failure> {
        let mut deadline = Deadline::start("a search", Limits::QUICK);
        self.search_one(query, controls, &mut deadline).await
    }

    /// One entry by its DN, or `None` if the server will not show it.
    pub(crate) async fn read(
        &mut self,
        dn: &str,
        attributes: &[&str],
    ) -> Result<Option<Record>, Failure> {
        let (outcome, found) = self.probe(Query::entry(dn, attributes), &[]).await?;
        Ok(found.filter(|_| outcome.code == code::SUCCESS))
    }

    /// The base for a configuration that names none: the server's default naming context, or else
    /// its only one.
    pub(crate) async fn default_base(&mut self) -> Result<String, Failure> {
        const DEFAULT_CONTEXT: &str = "defaultNamingContext";
        const CONTEXTS: &str = "namingContexts";
        let root = self.read("", &[DEFAULT_CONTEXT, CONTEXTS]).await?;
        let listed = |name| root.iter().flat_map(move |root| root.values(name));
        let mut bases = Vec::from_iter(listed(DEFAULT_CONTEXT).filter(|base| !base.is_empty()));
        if bases.is_empty() {
            bases.extend(listed(CONTEXTS).filter(|base| !base.is_empty()));
        }
        match bases[..] {
            [base] => Ok(String::from_utf8_lossy(base).into_owned()),
            [] => Err(Failure::rejected(
                "the server does not say what its base is; set base in [source]",
            )),
            _ => {
                let listed = printable(bases.join(&b" and "[..]));
                Err(Failure::rejected(format!(
                    "the server has several bases, {listed:.400}; set base in [source] to one of them"
                )))
            }
        }
    }

    /// Begins a search, whose replies come from [`next`](Self::next). Several may be under way.
    pub(crate) async fn start(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
    ) -> Result<SearchId, Failure> {
        let id = self
            .send(request::search(query, self.types_only)?, controls)
            .await?;
        Ok(SearchId(id))
    }

    /// The next reply to any search. It has no deadline, and dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Result<(SearchId, Reply), Failure> {
        search_reply(self.receive(None).await?)
    }

    /// The next reply to any search, counted against `deadline`.
    pub(crate) async fn next_within(
        &mut self,
        deadline: &mut Deadline,
    ) -> Result<(SearchId, Reply), Failure> {
        let (search, reply) = search_reply(self.receive(Some(deadline)).await?)?;
        match &reply {
            Reply::Entry(record) => deadline.add_entry(&record.dn)?,
            Reply::Referral(urls) => deadline.add_entry(urls)?,
            Reply::Intermediate { .. } => deadline.add_useless("intermediate responses")?,
            Reply::Done(_) => {}
        }
        Ok((search, reply))
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub(crate) async fn close(mut self) {
        const PATIENCE: Duration = Duration::from_millis(200);
        let _ = tokio::time::timeout(PATIENCE, self.send(request::unbind(), &[])).await;
    }

    /// Sends a bind, and gives its result and the server's SASL token. `what` names it in messages.
    pub(super) async fn bind(
        &mut self,
        what: &str,
        operation: Vec<u8>,
    ) -> Result<(LdapResult, Vec<u8>), Failure> {
        let id = self.send(operation, &[]).await.map_err(with_hint)?;
        let reply = within(QUICK_STEP, what, self.receive(None)).await?;
        let reply = reply.map_err(with_hint)?;
        match reply.body {
            Body::Bind(outcome, token) if reply.id == id => Ok((outcome, token)),
            _ => Err(Malformed.into()),
        }
    }

    /// Seals all that follows. Bytes that came behind the bind's last answer would pass for sealed,
    /// and are refused.
    pub(super) fn seal(&mut self, seal: Seal) -> Result<(), Failure> {
        if !self.inbox.is_empty() {
            return Err(Malformed.into());
        }
        self.seal = Some(seal);
        Ok(())
    }

    /// Returns the id of the message.
    async fn send(&mut self, operation: Vec<u8>, controls: &[Control]) -> Result<u32, Failure> {
        if self.is_torn {
            return Err(tcp::dropped("a request was cut short"));
        }
        self.last_id += 1;
        let mut bytes = request::message(self.last_id, operation, controls);
        if let Some(seal) = &mut self.seal {
            bytes = seal.pack(&bytes)?;
        }
        self.is_torn = true;
        let write = async {
            self.stream.write_all(&bytes).await?;
            self.stream.flush().await
        };
        let written = within(QUICK_STEP, "a request", write).await?;
        written.map_err(tcp::failure)?;
        self.is_torn = false;
        Ok(self.last_id)
    }

    /// The next message. The bytes that it waits for count against `deadline`, if there is one.
    async fn receive(&mut self, mut deadline: Option<&mut Deadline>) -> Result<Message, Failure> {
        let message = loop {
            if let Some(message) = self.inbox.take()? {
                break message;
            }
            if let Some(deadline) = &mut deadline {
                let count = deadline.wait(self.read_more()).await??;
                deadline.add_bytes(count)?;
            } else {
                self.read_more().await?;
            }
        };
        match (message.id, &message.body) {
            // The only notice that a server sends unasked says that it is about to hang up.
            (0, Body::Extended(outcome)) => Err(tcp::dropped(&outcome.said())),
            (id, _) if id == 0 || id > self.last_id => Err(Malformed.into()),
            _ => Ok(message),
        }
    }

    /// Waits for more bytes, and says how many came.
    async fn read_more(&mut self) -> Result<usize, Failure> {
        // A server that never pauses must not keep the thread's other tasks, and our own deadline,
        // waiting.
        tokio::task::coop::consume_budget().await;
        let Some(seal) = &mut self.seal else {
            return self.inbox.bytes.read_from(&mut self.stream).await;
        };
        let count = seal.packets.read_from(&mut self.stream).await?;
        while seal.unpack(&mut self.inbox)? {}
        Ok(count)
    }
}

/// Gives what has arrived at once, and else lets more gather first. A server sends each entry as it
/// finds it, and waking for each takes as much CPU as reading it. On loopback it slows the server too.
async fn in_batches<T>(reply: impl Future<Output = T>) -> T {
    const GATHERING: Duration = Duration::from_micros(250);
    let mut reply = pin!(reply);
    if let Poll::Ready(reply) = poll_fn(|cx| Poll::Ready(reply.as_mut().poll(cx))).await {
        return reply;
    }
    // The thread itself must sleep, since the runtime would wake for each packet. Its other tasks
    // get their turn right after.
    std::thread::sleep(GATHERING);
    reply.await
}

fn search_reply(message: Message) -> Result<(SearchId, Reply), Failure> {
    match message.body {
        Body::Search(reply) => Ok((SearchId(message.id), reply)),
        _ => Err(Malformed.into()),
    }
}

/// Adds the likely causes to the loss of a connection that was still being set up. A server that
/// dislikes how a connection began often closes it without a word.
pub(super) fn with_hint(mut failure: Failure) -> Failure {
    if failure.fault == Fault::Busy {
        failure.message += ", and check that the port suits the URL's scheme and whether it \
                            demands a client certificate";
    }
    failure
}
