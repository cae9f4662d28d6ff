//! A node's settings: a flag, else the key of the same name in the configuration file, else the default.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde::Deserialize;
use tracing_subscriber::filter::LevelFilter;

use crate::certificate::CertificateFiles;
use crate::logging::LogFormat;

const MEMORY_MIN: ByteSize = ByteSize::mib(128);

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "Environment:
  WEFT_PASSWORD     The first password of the superuser postgres
  WEFT_CLUSTER_KEY  The secret that all nodes share, 32 characters or more
A founding node generates each that is unset, and keeps it in its data folder."
)]
pub struct StartFlags {
    #[command(flatten)]
    settings: Settings,
    /// A TOML file with a key for any of these flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The node's data folder [default: weft-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where SQL clients connect [default: 127.0.0.1:5432]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where other nodes connect [default: 127.0.0.1:7432]
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(alias = "peer-listen")]
    peer_listen: Option<String>,
    /// Where the console, /health and /metrics are served [default: 127.0.0.1:8432]
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(alias = "http-listen")]
    http_listen: Option<String>,
    /// The address that other nodes dial [default: that of --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// What fails together with this node; replicas go to distinct zones [default: default]
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Peer addresses of the cluster that an empty data folder is to join
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    join: Option<Vec<String>>,
    /// Memory for caches, write buffers and large queries [default: 2GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Accept SQL clients and console logins without TLS from other machines too
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[serde(alias = "allow-remote-plaintext")]
    allow_remote_plaintext: Option<bool>,
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    #[serde(alias = "log-level")]
    log_level: Option<String>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    #[serde(alias = "log-format")]
    log_format: Option<LogFormat>,
    /// Log the statements that take this long, without their values; or off [default: 1s]
    #[arg(long, value_name = "DURATION")]
    #[serde(alias = "slow-statement")]
    slow_statement: Option<String>,
    /// The certificate chain that clients see, as PEM. SIGHUP reloads it [default: a generated one]
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate, as PEM
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls-key")]
    tls_key: Option<PathBuf>,
}

pub struct Config {
    pub data: PathBuf,
    pub listen: String,
    pub peer_listen: String,
    pub http_listen: String,
    pub advertise: Option<String>,
    pub zone: String,
    pub join: Vec<String>,
    pub memory: ByteSize,
    pub allow_remote_plaintext: bool,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    pub slow_statement: Option<Duration>,
    pub certificate: Option<CertificateFiles>,
}

impl StartFlags {
    pub fn resolve(self) -> Result<Config> {
        let read = |path: PathBuf| {
            let parsed =
                std::fs::read_to_string(&path).map_err(anyhow::Error::new).and_then(|text| Ok(toml::from_str(&text)?));
            parsed.with_context(|| format!("cannot use the configuration file {}", path.display()))
        };
        let (flags, file): (_, Settings) = (self.settings, self.config.map(read).transpose()?.unwrap_or_default());
        let config = Config {
            data: flags.data.or(file.data).unwrap_or("weft-data".into()),
            listen: flags.listen.or(file.listen).unwrap_or("127.0.0.1:5432".into()),
            peer_listen: flags.peer_listen.or(file.peer_listen).unwrap_or("127.0.0.1:7432".into()),
            http_listen: flags.http_listen.or(file.http_listen).unwrap_or("127.0.0.1:8432".into()),
            advertise: flags.advertise.or(file.advertise),
            zone: flags.zone.or(file.zone).unwrap_or("default".into()),
            join: flags.join.or(file.join).unwrap_or_default(),
            memory: flags.memory.or(file.memory).unwrap_or(ByteSize::gib(2)),
            allow_remote_plaintext: flags.allow_remote_plaintext.or(file.allow_remote_plaintext).unwrap_or(false),
            log_level: flags
                .log_level
                .or(file.log_level)
                .as_deref()
                .unwrap_or("info")
                .parse()
                .context("bad --log-level")?,
            log_format: flags.log_format.or(file.log_format).unwrap_or_default(),
            slow_statement: match flags.slow_statement.or(file.slow_statement).as_deref().unwrap_or("1s") {
                "off" => None,
                text => Some(humantime::parse_duration(text).context("bad --slow-statement")?),
            },
            certificate: match (flags.tls_cert.or(file.tls_cert), flags.tls_key.or(file.tls_key)) {
                (Some(chain), Some(key)) => Some(CertificateFiles { chain, key }),
                (None, None) => None,
                _ => bail!("--tls-cert and --tls-key go together"),
            },
        };
        ensure!(config.memory >= MEMORY_MIN, "--memory is {}, and must be {MEMORY_MIN} or more", config.memory);
        let own =
            [("listen", &config.listen), ("peer-listen", &config.peer_listen), ("http-listen", &config.http_listen)];
        let dialled = config.advertise.iter().map(|address| ("advertise", address));
        for (flag, address) in own.into_iter().chain(dialled).chain(config.join.iter().map(|address| ("join", address)))
        {
            let is_valid =
                address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
            ensure!(is_valid, "--{flag} takes HOST:PORT, not {address:?}");
        }
        Ok(config)
    }
}
