//! The node's log, on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(level: LevelFilter, format: LogFormat) {
    let output = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let output = match format {
        LogFormat::Text => output.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
    };
    let targets = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("weft", level);
    tracing_subscriber::registry().with(output).with(targets).init();
    std::panic::set_hook(Box::new(move |panic| {
        // A statement's panic may quote a row, and its client is told anyway. The node's own threads run no statements.
        let is_safe = level >= LevelFilter::DEBUG || std::thread::current().name() == Some("raft");
        let cause = if is_safe { panic.payload_as_str() } else { panic.payload().downcast_ref::<&str>().copied() };
        tracing::error!(at = panic.location().map(ToString::to_string), cause, "panicked");
    }));
}
