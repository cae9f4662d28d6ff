//! `weft start`: puts the layers together and runs them until told to stop.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use weft_node::{Node, NodeConfig, listen};
use weft_session::{Engine, EngineConfig};
use weft_types::SqlState;
use weft_wire::{CurrentCertificate, WireConfig};

use crate::certificate::CertificateFiles;
use crate::config::Config;
use crate::http::{self, Site};
use crate::secrets::{self, PASSWORD_FILE};
use crate::{allocator, client, metrics};

pub async fn run(config: Config) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let hangups = signal(SignalKind::hangup())?;
    // All that can be refused is tried before the data folder is touched.
    let (password, cluster_key) =
        (secrets::from_environment("WEFT_PASSWORD")?, secrets::from_environment("WEFT_CLUSTER_KEY")?);
    config.certificate.as_ref().map(CertificateFiles::load).transpose()?;
    // The usual soft limit is far below the connections that a node takes.
    setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    )?;
    allocator::fit_to(config.memory);
    let sql = TcpListener::from_std(listen(&config.listen, "SQL clients")?)?;
    let http = TcpListener::from_std(listen(&config.http_listen, "HTTP")?)?;
    let (host, port) = reachable_address(sql.local_addr()?, config.advertise.as_deref());
    let mut node_config = NodeConfig {
        peer_listen: config.peer_listen.clone(),
        advertise: config.advertise.clone(),
        sql_address: format!("{host}:{port}"),
        zone: config.zone.clone(),
        join: config.join.clone(),
        cluster_key,
        ..NodeConfig::local(&config.data)
    };
    node_config.set_memory(config.memory.as_u64());
    let node = tokio::select! {
        node = Node::start_or_replace(node_config) => node?,
        () = &mut stop => return Ok(()),
    };

    let info = &node.host().info;
    tracing::info!(node = info.id, zone = info.zone, peers = info.peer_address, http = %http.local_addr()?, "started");

    let hosts = vec![host.trim_matches(['[', ']']).to_owned(), "localhost".to_owned()];
    let files = config.certificate.clone().map_or_else(|| CertificateFiles::generated(node.folder(), hosts), Ok)?;
    let certificate = CurrentCertificate::new(Arc::new(files.load()?).into());
    tokio::spawn(files.reload_on(hangups, certificate.clone()));
    let (is_serving, opened) = (Arc::new(AtomicBool::new(false)), Arc::new(OnceLock::new()));
    let (own, allow_remote_plaintext) = (node.gateway().host().clone(), config.allow_remote_plaintext);
    let monitoring = http::monitoring(own.clone(), metrics::registry(own, opened.clone()), is_serving.clone());
    let (console, console_port) = (
        weft_console::router(client::for_console(sql.local_addr()?)),
        reachable_address(http.local_addr()?, config.advertise.as_deref()),
    );
    tokio::spawn(Site { certificate: certificate.clone(), monitoring, console, allow_remote_plaintext }.serve(http));
    tokio::spawn(node.gateway().record_heat());
    keep_sockets_watched()?;

    let first_password = match password {
        _ if info.id != 1 => None,
        None => secrets::stored_password(node.folder(), info.boot == 1)?,
        given => given,
    };
    let mut ending = pin!(async {
        tokio::select! {
            error = node.failure() => Ending::Failed(error),
            () = node.decommissioned() => Ending::Decommissioned,
            noted = node.needs_replacing() => noted.map_or_else(Ending::Failed, |()| Ending::Damaged),
            () = stop => Ending::Stopped,
        }
    });
    let ending = tokio::select! {
        engine = open_engine(&node, first_password, &config) => {
            let (engine, drain) = (engine?, CancellationToken::new());
            opened.get_or_init(|| engine.clone());
            let serving = tokio::spawn(weft_wire::serve(sql, engine, WireConfig { certificate, allow_remote_plaintext }, drain.clone()));
            is_serving.store(true, Ordering::Relaxed);
            print_how_to_connect(&node, (host, port), console_port)?;
            let ending = ending.await;
            is_serving.store(false, Ordering::Relaxed);
            if !matches!(ending, Ending::Failed(_)) {
                tracing::info!(reason = ?ending, "stopping");
                drain.cancel();
                serving.await?;
                node.retire().await;
            }
            ending
        }
        ending = &mut ending => match ending {
            Ending::Decommissioned => bail!("this node has been decommissioned: start with an empty data folder to join again"),
            other => other,
        },
    };
    match ending {
        Ending::Failed(error) if !node.has_noted_damage() => Err(error),
        Ending::Failed(_) | Ending::Damaged => Err(start_again()),
        Ending::Stopped | Ending::Decommissioned => Ok(()),
    }
}

#[derive(Debug)]
enum Ending {
    Stopped,
    Decommissioned,
    Damaged,
    Failed(anyhow::Error),
}

/// tokio's idle workers all sleep while the one that last watched the sockets is busy, as it is when it plans a huge
/// statement. Any task from outside wakes one of them, which then takes over the watch.
fn keep_sockets_watched() -> std::io::Result<()> {
    const INTERVAL: Duration = Duration::from_millis(100);
    let runtime = tokio::runtime::Handle::current();
    let nudge = move || loop {
        std::thread::sleep(INTERVAL);
        runtime.spawn(async {});
    };
    std::thread::Builder::new().name("nudge".into()).spawn(nudge).map(drop)
}

/// Under the same process id, so that whatever supervises the node sees no failure. It returns only if that fails.
fn start_again() -> anyhow::Error {
    let mut arguments = std::env::args_os();
    let error =
        std::process::Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    anyhow::Error::new(error).context("the node has to start again, to be repaired")
}

/// Waits for as long as it takes the other nodes to come back.
async fn open_engine(node: &Node, first_password: Option<String>, config: &Config) -> Result<Arc<Engine>> {
    let (memory_bytes, slow_statement) = (config.memory.as_u64(), config.slow_statement);
    loop {
        match Engine::open(
            node.gateway(),
            EngineConfig { first_password: first_password.clone(), memory_bytes, slow_statement },
        )
        .await
        {
            Err(error) if error.state == SqlState::CANNOT_CONNECT_NOW => {
                tracing::warn!("waiting for a majority of the cluster's nodes");
            }
            opened => return opened.context("cannot load the catalog"),
        }
    }
}

/// A node that listens on every interface is reached at the host that it advertises.
fn reachable_address(bound: SocketAddr, advertise: Option<&str>) -> (String, u16) {
    let address = match advertise {
        _ if !bound.ip().is_unspecified() => &bound.to_string(),
        Some(advertised) => advertised,
        None => "localhost:0",
    };
    (address.rsplit_once(':').map_or(address, |(host, _)| host).to_owned(), bound.port())
}

fn print_how_to_connect(node: &Node, (host, port): (String, u16), console: (String, u16)) -> Result<()> {
    let (psql, path) =
        (format!("psql postgres://postgres@{host}:{port}/postgres"), node.folder().path_of(PASSWORD_FILE));
    println!("Weft node {} is serving. Connect with:", node.host().id());
    if path.exists() {
        let quoted = std::path::absolute(path)?.display().to_string().replace('\'', r"'\''");
        println!("  PGPASSWORD=\"$(cat '{quoted}')\" {psql}");
    } else {
        println!("  {psql}\nThe first password is the WEFT_PASSWORD that the cluster was founded with.");
    }
    println!("The console is at http://{}:{}/", console.0, console.1);
    Ok(())
}
