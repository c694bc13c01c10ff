//! The `nis` source. It speaks the protocol itself, and needs neither ypbind nor libnsl.

mod client;
mod fetch;
mod find;
pub mod host;
mod maps;
mod rpc;
pub mod xdr;
pub mod yp_conf;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use self::client::Client;
use self::fetch::Orders;
use super::{Failure, Held, Key, Server, Update};
use crate::config;

pub fn servers(config: &config::Nis, shadow: bool) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let server = |address: Option<&String>| -> Arc<dyn Server> {
        Arc::new(Nis {
            label: address.map_or_else(|| "the host's NIS servers".to_owned(), |address| format!("nis://{address}")),
            address: address.cloned(),
            domain: config.domain.clone(),
            options: Options { shadow, netid: config.netid },
            preferred: AtomicUsize::new(fastrand::u16(..).into()),
        })
    };
    Ok(if config.servers.is_empty() {
        vec![server(None)]
    } else {
        config.servers.iter().map(Some).map(server).collect()
    })
}

#[derive(Clone, Copy)]
struct Options {
    shadow: bool,
    netid: bool,
}

struct Nis {
    label: String,
    /// `None` stands for all of the host's servers, whose number is not known in advance.
    address: Option<String>,
    domain: Option<String>,
    options: Options,
    /// Which of the host's servers to ask first.
    preferred: AtomicUsize,
}

#[derive(Clone, Copy)]
enum Question<'a> {
    Fetch,
    Check,
    Find(&'a Key),
}

impl Nis {
    async fn ask(&self, question: Question<'_>, held: &Held) -> Result<Update, Failure> {
        let domain = self.domain.clone().map_or_else(host::domain, Ok)?;
        if let Some(address) = &self.address {
            return self.ask_one(address, &domain, question, held).await;
        }
        let servers = host::servers(&domain)?;
        // Starting each full fetch anywhere spreads the nodes again after an outage.
        let first =
            if let Question::Fetch = question { fastrand::u16(..).into() } else { self.preferred.load(Relaxed) };
        let mut failure = Failure::unreachable("");
        for index in (first..first + servers.len()).map(|index| index % servers.len()) {
            match self.ask_one(&servers[index], &domain, question, held).await {
                Ok(update) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(update);
                }
                Err(Failure { fault, message }) if fault >= failure.fault => {
                    failure = Failure { fault, message: format!("{}: {message}", servers[index]) };
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn ask_one(
        &self,
        server: &str,
        domain: &str,
        question: Question<'_>,
        held: &Held,
    ) -> Result<Update, Failure> {
        let mut client = Client::connect(server, domain, self.options.shadow).await?;
        if let Question::Find(key) = question {
            return find::one(&mut client, self.options, key, held).await;
        }
        let orders = Orders::read(&mut client, self.options).await?;
        if matches!(question, Question::Check) && !orders.stamps.call_for_fetch(&held.marker) {
            return Ok(Update::None);
        }
        fetch::all(&mut client, self.options, orders, held).await
    }
}

#[async_trait::async_trait]
impl Server for Nis {
    fn label(&self) -> &str {
        &self.label
    }

    async fn fetch(&self, held: &Held, _force: bool) -> Result<Update, Failure> {
        self.ask(Question::Fetch, held).await
    }

    async fn check(&self, held: &Held) -> Result<Update, Failure> {
        self.ask(Question::Check, held).await
    }

    async fn find(&self, key: &Key, held: &Held) -> Result<Update, Failure> {
        self.ask(Question::Find(key), held).await
    }
}
