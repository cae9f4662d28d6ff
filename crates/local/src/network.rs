//! A proxy on the loopback in front of each node's peer port. Bytes on a link that is cut wait until it is healed, as
//! they do in TCP when packets are dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// From one node to another.
pub type Link = (usize, usize);

/// The node that has each socket, by its own port and its peer's.
type Owners = BTreeMap<(u16, u16), usize>;

#[derive(Default)]
pub struct Network {
    /// In each direction.
    delay: Duration,
    cut: watch::Sender<BTreeSet<Link>>,
    processes: Mutex<BTreeMap<usize, u32>>,
    sockets: tokio::sync::Mutex<Option<(Instant, Owners)>>,
}

impl Network {
    pub fn with_delay(delay: Duration) -> Arc<Network> {
        Arc::new(Network { delay, ..Network::default() })
    }

    /// Gives the address for the node to advertise.
    pub(crate) async fn proxy(self: &Arc<Network>, node: usize, peer_address: String) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, network) = (listener.local_addr()?.to_string(), self.clone());
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                let (network, peer_address) = (network.clone(), peer_address.clone());
                tokio::spawn(async move { network.relay(caller, node, &peer_address).await });
            }
        });
        Ok(address)
    }

    pub(crate) fn set_process(&self, node: usize, process: u32) {
        self.processes.lock().insert(node, process);
    }

    /// Heals all other links.
    pub fn cut(&self, links: BTreeSet<Link>) {
        self.cut.send_replace(links);
    }

    async fn relay(&self, mut caller: TcpStream, node: usize, peer_address: &str) -> Result<()> {
        let mut callee = TcpStream::connect(peer_address).await?;
        let from = self.owner(&caller).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        let ((requests, replies_out), (replies, requests_out)) = (caller.split(), callee.split());
        tokio::select! {
            ended = self.pump(requests, requests_out, (from, node)) => ended,
            ended = self.pump(replies, replies_out, (node, from)) => ended,
        }
    }

    async fn pump(&self, mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>, link: Link) -> Result<()> {
        let ((sender, mut in_flight), mut cut) = (mpsc::channel::<(Instant, Vec<u8>)>(256), self.cut.subscribe());
        let read = async move {
            let mut buffer = vec![0; 64 << 10];
            // A reset is passed on as the end of the stream.
            while let Ok(count @ 1..) = source.read(&mut buffer).await {
                sender.send((Instant::now() + self.delay, buffer[..count].to_vec())).await?;
            }
            anyhow::Ok(())
        };
        let write = async {
            loop {
                let piece = in_flight.recv().await;
                cut.wait_for(|cut| !cut.contains(&link)).await?;
                let Some((due, bytes)) = piece else { return Ok(()) };
                if !self.delay.is_zero() {
                    sleep_until(due).await;
                }
                sink.write_all(&bytes).await?;
            }
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// The node that opened a connection. It names itself only inside TLS, so its socket is looked up in `/proc`. That
    /// is slow, so it is done aside, and once for all the connections that are waiting.
    async fn owner(&self, caller: &TcpStream) -> Result<usize> {
        let (accepted, ports) = (Instant::now(), (caller.peer_addr()?.port(), caller.local_addr()?.port()));
        let mut sockets = self.sockets.lock().await;
        if sockets.as_ref().is_none_or(|(listed, _)| *listed < accepted) {
            let (listed, processes) = (Instant::now(), self.processes.lock().clone());
            *sockets = Some((listed, tokio::task::spawn_blocking(move || owners(&processes)).await??));
        }
        sockets.as_ref().and_then(|(_, owners)| owners.get(&ports).copied()).context("the caller has gone")
    }
}

fn owners(processes: &BTreeMap<usize, u32>) -> Result<Owners> {
    let mut by_name = BTreeMap::new();
    for (node, process) in processes {
        let files = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        by_name.extend(files.filter_map(|file| Some((file.path().read_link().ok()?.into_os_string(), *node))));
    }
    let port = |address: &str| u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok();
    let owned = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Some(((port(fields[1])?, port(fields[2])?), *by_name.get(&OsString::from(format!("socket:[{}]", fields[9])))?))
    };
    Ok(std::fs::read_to_string("/proc/net/tcp")?.lines().filter_map(owned).collect())
}
