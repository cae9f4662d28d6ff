use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{connect, free_port, rows, secret, url, wait_for};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    process: Child,
    url: String,
    password: String,
    folder: Folder,
}

struct Folder {
    programs: PathBuf,
    user: Option<u32>,
    place: TempDir,
}

impl Folder {
    fn new(programs: &Path) -> Result<Folder> {
        let (place, user) =
            (tempfile::Builder::new().prefix("postgres-").tempdir()?, geteuid().is_root().then_some(NOBODY));
        std::os::unix::fs::chown(place.path(), user, user)?;
        Ok(Folder { programs: programs.to_owned(), user, place })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.place.path()).args(["-D", "data"]).stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let output = self.command(program).args(arguments).output();
        let output = output.with_context(|| format!("cannot run {program} in {}", self.programs.display()))?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    async fn serve(self, password: String, settings: &[&str]) -> Result<Postgres> {
        let settings =
            ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"].iter().chain(settings);
        let (mut server, port) = (self.command("postgres"), free_port());
        server.args(["-p", &port.to_string()]).args(settings.flat_map(|setting| ["-c", setting])).stderr(Stdio::null());
        let postgres = Postgres { process: server.spawn()?, url: url(&password, port), password, folder: self };
        wait_for("PostgreSQL to serve", async || Ok(connect(&postgres.url).await.ok())).await?;
        Ok(postgres)
    }
}

impl Postgres {
    /// `programs` is the folder that holds `initdb`; each setting is `name=value`.
    pub async fn start(programs: &Path, settings: &[&str]) -> Result<Postgres> {
        let (folder, password) = (Folder::new(programs)?, secret());
        let file = folder.place.path().join("password");
        std::fs::write(&file, &password)?;
        std::os::unix::fs::chown(file, folder.user, folder.user)?;
        let options =
            ["-U", "postgres", "-E", "UTF8", "--locale=C", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"];
        folder.run("initdb", &options)?;
        folder.serve(password, settings).await
    }

    /// From then on, a commit waits for any one of the standbys to have synced it.
    pub async fn start_standby(&self, settings: &[&str]) -> Result<Postgres> {
        let folder = Folder::new(&self.folder.programs)?;
        folder.run("pg_basebackup", &["--dbname", &self.url, "--write-recovery-conf", "--checkpoint=fast"])?;
        let (standby, client) = (folder.serve(self.password.clone(), settings).await?, connect(&self.url).await?);
        rows(&client, "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'").await?;
        rows(&client, "SELECT pg_reload_conf()").await?;
        Ok(standby)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn data(&self) -> PathBuf {
        self.folder.place.path().join("data")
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
