use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{connect, free_port, secret, url, wait_for};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    process: Child,
    url: String,
    _folder: TempDir,
}

impl Postgres {
    /// `programs` is the folder that holds `initdb`; each setting is `name=value`.
    pub async fn start(programs: &Path, settings: &[&str]) -> Result<Postgres> {
        let (folder, password, port) = (tempfile::Builder::new().prefix("postgres-").tempdir()?, secret(), free_port());
        let user = geteuid().is_root().then_some(NOBODY);
        std::fs::write(folder.path().join("password"), &password)?;
        for path in [folder.path(), &folder.path().join("password")] {
            std::os::unix::fs::chown(path, user, user)?;
        }
        let command = |program| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(folder.path()).args(["-D", "data"]).stdin(Stdio::null());
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        let initdb =
            ["-U", "postgres", "-E", "UTF8", "--locale=C", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"];
        let output = command("initdb")
            .args(initdb)
            .output()
            .with_context(|| format!("cannot run initdb in {}", programs.display()))?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
        let settings =
            ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"].iter().chain(settings);
        let mut server = command("postgres");
        server.args(["-p", &port.to_string()]).args(settings.flat_map(|setting| ["-c", setting])).stderr(Stdio::null());
        let postgres = Postgres { process: server.spawn()?, url: url(&password, port), _folder: folder };
        wait_for("PostgreSQL to serve", async || Ok(connect(&postgres.url).await.ok())).await?;
        Ok(postgres)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Postgres {
    /// An immediate shutdown, which unlike a kill also ends its children.
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.process), Signal::QUIT).is_ok() {
            let _ = self.process.wait();
        }
    }
}
