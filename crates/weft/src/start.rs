//! `weft start`: puts the layers together and runs them until told to stop.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use weft_node::{Node, NodeConfig, listen};
use weft_session::{Engine, EngineConfig};
use weft_types::SqlState;
use weft_wire::WireConfig;

use crate::config::Config;
use crate::secrets::{self, PASSWORD_FILE};

pub async fn run(config: Config) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    // All that can be refused is tried before the data folder is touched.
    let (password, cluster_key) =
        (secrets::from_environment("WEFT_PASSWORD")?, secrets::from_environment("WEFT_CLUSTER_KEY")?);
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

    let (info, is_serving) = (&node.host().info, Arc::new(AtomicBool::new(false)));
    tracing::info!(node = info.id, zone = info.zone, peers = info.peer_address, http = %http.local_addr()?, "started");
    tokio::spawn(crate::http::serve(http, node.gateway().host().clone(), is_serving.clone()));
    let first_password = match password {
        _ if info.id != 1 => None,
        None => secrets::stored_password(node.folder(), info.boot == 1)?,
        given => given,
    };
    let hosts = vec![host.trim_matches(['[', ']']).to_owned(), "localhost".to_owned()];
    let (certificate_pem, key_pem) = secrets::certificate(node.folder(), hosts)?;
    let engine = tokio::select! {
        engine = open_engine(&node, first_password, config.memory.as_u64()) => engine?,
        error = node.failure() => return Err(error),
        () = node.decommissioned() => bail!("this node has been decommissioned: start with an empty data folder to join again"),
        () = &mut stop => return Ok(()),
    };

    let (wire, drain) = (
        WireConfig { certificate_pem, key_pem, allow_remote_plaintext: config.allow_remote_plaintext },
        CancellationToken::new(),
    );
    let mut serving = pin!(weft_wire::serve(sql, engine, wire, drain.clone()));
    is_serving.store(true, Ordering::Relaxed);
    print_how_to_connect(&node, &host, port)?;
    tokio::select! {
        served = &mut serving => return served.context("cannot serve SQL"),
        error = node.failure() => return Err(error),
        () = node.decommissioned() => tracing::info!("this node has been decommissioned"),
        () = stop => {}
    }
    tracing::info!("stopping");
    is_serving.store(false, Ordering::Relaxed);
    drain.cancel();
    serving.await?;
    node.retire().await;
    Ok(())
}

/// Waits for as long as it takes the other nodes to come back.
async fn open_engine(node: &Node, first_password: Option<String>, memory_bytes: u64) -> Result<Arc<Engine>> {
    loop {
        match Engine::open(node.gateway(), EngineConfig { first_password: first_password.clone(), memory_bytes }).await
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

fn print_how_to_connect(node: &Node, host: &str, port: u16) -> Result<()> {
    let (psql, path) =
        (format!("psql postgres://postgres@{host}:{port}/postgres"), node.folder().path_of(PASSWORD_FILE));
    println!("Weft node {} is serving. Connect with:", node.host().id());
    if path.exists() {
        let quoted = std::path::absolute(path)?.display().to_string().replace('\'', r"'\''");
        println!("  PGPASSWORD=\"$(cat '{quoted}')\" {psql}");
    } else {
        println!("  {psql}\nThe first password is the WEFT_PASSWORD that the cluster was founded with.");
    }
    Ok(())
}
