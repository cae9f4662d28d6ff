use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_postgres::Client;

use crate::{Network, connect, free_port, secret, url, wait_for};

/// Nodes are numbered from 0 here, one below their ids.
pub struct Cluster {
    nodes: Vec<Node>,
    binary: PathBuf,
    password: String,
    key: String,
    flags: Vec<String>,
    network: Option<Arc<Network>>,
    folder: TempDir,
}

struct Node {
    sql_port: u16,
    peer_port: u16,
    http_port: u16,
    advertise: Option<String>,
    process: Option<Child>,
}

impl Cluster {
    /// Returns once every node serves SQL and, with three or more, the data has three replicas.
    pub async fn start(binary: &Path, nodes: usize) -> Result<Cluster> {
        Cluster::empty(binary)?.grow(nodes).await
    }

    /// The nodes reach each other only through the network's proxies.
    pub async fn start_behind(binary: &Path, nodes: usize, network: &Arc<Network>) -> Result<Cluster> {
        Cluster { network: Some(network.clone()), ..Cluster::empty(binary)? }.grow(nodes).await
    }

    /// Adds nodes, and returns as [`Cluster::start`] does.
    pub async fn grow(mut self, nodes: usize) -> Result<Cluster> {
        for _ in 0..nodes {
            self.add_node().await?;
        }
        if nodes >= 3 {
            self.wait_for_replicas().await?;
        }
        Ok(self)
    }

    pub fn empty(binary: &Path) -> Result<Cluster> {
        let (folder, binary) = (tempfile::Builder::new().prefix("weft-").tempdir()?, binary.to_owned());
        Ok(Cluster { nodes: vec![], binary, password: secret(), key: secret(), flags: vec![], network: None, folder })
    }

    /// For every node that starts from now on.
    pub fn add_flags<'a>(&mut self, flags: impl IntoIterator<Item = &'a str>) {
        self.flags.extend(flags.into_iter().map(String::from));
    }

    pub async fn add_node(&mut self) -> Result<()> {
        let node = self.declare_node();
        if let Some(network) = &self.network {
            self.nodes[node].advertise = Some(network.proxy(node, self.peer_address(node)).await?);
        }
        self.spawn(node)?;
        self.wait_until_healthy(node).await
    }

    /// Adds a node that is down.
    pub fn declare_node(&mut self) -> usize {
        let [sql_port, peer_port, http_port] = [(); 3].map(|()| free_port());
        self.nodes.push(Node { sql_port, peer_port, http_port, advertise: None, process: None });
        self.nodes.len() - 1
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub async fn wait_for_replicas(&self) -> Result<()> {
        let voting = async || {
            let mut short = 0;
            for node in 0..self.nodes.len() {
                short += self.metric(node, "weft_splits_under_replicated").await?;
            }
            Ok((short == 0).then_some(()))
        };
        wait_for("three replicas of every split", voting).await
    }

    /// What starts the node, for a caller that wants to change it.
    pub fn command(&self, node: usize) -> Command {
        let (Node { sql_port, peer_port, http_port, .. }, address) =
            (&self.nodes[node], |port| format!("127.0.0.1:{port}"));
        let mut command = Command::new(&self.binary);
        command.arg("start").arg("--data").arg(self.data(node)).args(["--zone", &format!("zone-{}", node % 3 + 1)]);
        command.args([
            "--listen",
            &address(sql_port),
            "--peer-listen",
            &address(peer_port),
            "--http-listen",
            &address(http_port),
        ]);
        command.args(self.nodes[node].advertise.iter().flat_map(|address| ["--advertise", address]));
        command.args(&self.flags);
        if node > 0 {
            command.args(["--join", &self.peer_address(0)]);
        }
        command
            .env("WEFT_PASSWORD", &self.password)
            .env("WEFT_CLUSTER_KEY", &self.key)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Starts a node that is down, without waiting for it.
    pub fn spawn(&mut self, node: usize) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log_path(node))?;
        let process = self.command(node).stdout(log.try_clone()?).stderr(log).spawn();
        self.nodes[node].process = Some(process.with_context(|| format!("cannot run {}", self.binary.display()))?);
        self.network
            .iter()
            .zip(self.process_id(node))
            .for_each(|(network, process)| network.set_process(node, process));
        Ok(())
    }

    pub async fn wait_until_healthy(&mut self, node: usize) -> Result<()> {
        wait_for("a node to serve", async || {
            if let Some(status) = self.exit_status(node)? {
                bail!("node {} ended with {status}:\n{}", node + 1, self.log(node)?);
            }
            Ok(self.http_get(node, "/health").await.ok().filter(|(status, _)| *status == 200).map(drop))
        })
        .await
    }

    /// As `kill -9` does.
    pub async fn kill(&mut self, node: usize) -> Result<()> {
        self.stop(node, Signal::KILL).await.map(drop)
    }

    pub async fn terminate(&mut self, node: usize) -> Result<ExitStatus> {
        self.stop(node, Signal::TERM).await
    }

    pub fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        let pid = self.process_id(node).and_then(|id| Pid::from_raw(id as i32));
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    /// Of a node that was started, and has ended without being stopped.
    pub fn exit_status(&mut self, node: usize) -> Result<Option<ExitStatus>> {
        Ok(self.nodes[node].process.as_mut().context("the node is down")?.try_wait()?)
    }

    pub fn process_id(&self, node: usize) -> Option<u32> {
        self.nodes[node].process.as_ref()?.id()
    }

    pub fn data(&self, node: usize) -> PathBuf {
        self.folder.path().join(format!("node-{}", node + 1))
    }

    /// All that the node has printed.
    pub fn log(&self, node: usize) -> Result<String> {
        Ok(std::fs::read_to_string(self.log_path(node))?)
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn url(&self, node: usize) -> String {
        url(&self.password, self.nodes[node].sql_port)
    }

    pub fn peer_address(&self, node: usize) -> String {
        format!("127.0.0.1:{}", self.nodes[node].peer_port)
    }

    pub fn http_address(&self, node: usize) -> String {
        format!("127.0.0.1:{}", self.nodes[node].http_port)
    }

    pub async fn connect(&self, node: usize) -> Result<Client> {
        connect(&self.url(node)).await
    }

    /// `name` includes the labels, as `/metrics` prints them.
    pub async fn metric(&self, node: usize, name: &str) -> Result<u64> {
        let (_, text) = self.http_get(node, "/metrics").await?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
    }

    async fn http_get(&self, node: usize, path: &str) -> Result<(u16, String)> {
        let (mut stream, mut response) = (TcpStream::connect(self.http_address(node)).await?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        stream.read_to_string(&mut response).await?;
        Ok((response.split(' ').nth(1).context("an empty HTTP response")?.parse()?, response))
    }

    pub async fn stop(&mut self, node: usize, signal: Signal) -> Result<ExitStatus> {
        self.signal(node, signal)?;
        Ok(self.nodes[node].process.take().context("the node is down")?.wait().await?)
    }

    fn log_path(&self, node: usize) -> PathBuf {
        self.data(node).with_extension("log")
    }
}
