//! Takes a backup.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, CopyOutStream};
use weft_backup::protocol::{self, Contents, Piece, Plan, Request, Stream, VERSION};
use weft_kv::{Page, StorageId};

use crate::progress::Progress;
use crate::section::SectionWriter;
use crate::{Manifest, Place};

const SECTION_BYTES: usize = 2 << 20;
/// A node that sends nothing for this long is taken for dead. One that waits for a leader gives up sooner.
const SILENCE: Duration = Duration::from_secs(30);
/// How long a backup tries to go on after its last progress.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct BackupOptions {
    pub is_full: bool,
    /// How far back a full backup reaches, if not as far as the cluster can.
    pub history: Option<Duration>,
}

/// Adds to the newest backup in the place if it can. `connect` is called again whenever a connection fails.
pub async fn take(
    connect: impl AsyncFn() -> Result<Client>,
    place: &Place,
    options: BackupOptions,
) -> Result<Manifest> {
    let previous = match Manifest::names(place).await?.pop().filter(|_| !options.is_full) {
        Some(name) => async { Manifest::read(place, &name).await?.chain(place).await }
            .await
            .context("cannot add to the last backup; --full starts afresh")?
            .pop(),
        None => None,
    };
    let mut link = Link { client: Some(connect().await?), connect, progressed: Instant::now() };
    let request = Request::Plan {
        previous: previous.as_ref().map(|previous| previous.moment),
        history_nanos: options.history.map(|history| history.as_nanos() as u64),
    };
    let plan: Plan = loop {
        let answer = async {
            timeout(SILENCE, link.ask(&request).await?.try_collect::<Vec<_>>()).await?.map_err(anyhow::Error::from)
        };
        match answer.await {
            Ok(messages) => break protocol::decode(messages.concat().into())?.0,
            Err(error) => link.recover(error).await?,
        }
    };
    plan.obstacle.iter().for_each(|obstacle| eprintln!("Taking a full backup, since {obstacle}."));
    let previous = previous.filter(|_| plan.obstacle.is_none());
    let (mut streams, mut expected_bytes) = (Vec::new(), 0);
    for (storage, span, bytes) in plan.storages {
        let is_known = previous.as_ref().is_some_and(|previous| previous.storages.contains_key(&storage.0));
        let contents: &[_] = if is_known { &[Contents::Changes] } else { &[Contents::History, Contents::Rows] };
        streams.extend(contents.iter().map(|&contents| Stream { storage, span: span.clone(), contents }));
        expected_bytes += if is_known { 0 } else { bytes };
    }
    // Old versions are the first to go while no node holds them for us, so they are read first.
    streams.sort_by_key(|stream| stream.contents);
    let mut manifest = Manifest {
        format: VERSION,
        release: env!("CARGO_PKG_VERSION").into(),
        name: Manifest::name_for(plan.moment.at)?,
        previous: previous.map(|previous| previous.name),
        since: plan.since,
        moment: plan.moment,
        boundaries: plan.boundaries,
        storages: BTreeMap::new(),
    };
    for stream in &streams {
        manifest.storages.entry(stream.storage.0).or_default().insert(stream.contents, Vec::new());
    }
    let (writer, progress) =
        (SectionWriter::new(place.clone(), manifest.name.clone()), Progress::new("Read", expected_bytes));
    let mut copy = Copy { rest: streams.into(), pages: Vec::new(), writer, progress };
    while let Err(error) = copy.go_on(&mut link, &manifest).await {
        link.recover(error).await?;
    }
    for ((storage, contents), section) in copy.writer.finish().await? {
        manifest.storages.entry(storage.0).or_default().entry(contents).or_default().push(section);
    }
    manifest.write(place).await.map(|()| manifest)
}

struct Link<C> {
    connect: C,
    client: Option<Client>,
    progressed: Instant,
}

impl<C: AsyncFn() -> Result<Client>> Link<C> {
    async fn ask(&mut self, request: &Request) -> Result<CopyOutStream> {
        let client = match self.client.take() {
            Some(client) => client,
            None => timeout(SILENCE, (self.connect)()).await??,
        };
        let copy = format!(
            "COPY weft.backup TO STDOUT (request '{}')",
            hex::encode(protocol::encode(request, &[], Vec::new()))
        );
        Ok(timeout(SILENCE, self.client.insert(client).copy_out(&copy)).await??)
    }

    /// Gives the error back unless another connection may do better.
    async fn recover(&mut self, error: anyhow::Error) -> Result<()> {
        let passing = [SqlState::CANNOT_CONNECT_NOW, SqlState::ADMIN_SHUTDOWN, SqlState::T_R_SERIALIZATION_FAILURE];
        let may_pass = |error: &tokio_postgres::Error| error.code().is_none_or(|code| passing.contains(code));
        if !(error.is::<Elapsed>() || error.downcast_ref().is_some_and(may_pass))
            || self.progressed.elapsed() > PATIENCE
        {
            return Err(error);
        }
        if self.client.take().is_some() {
            eprintln!("Connecting again after: {error:#}");
        }
        sleep(Duration::from_millis(250)).await;
        Ok(())
    }
}

struct Copy {
    rest: VecDeque<Stream>,
    /// Of the first stream.
    pages: Vec<Page>,
    writer: SectionWriter<(StorageId, Contents)>,
    progress: Progress,
}

impl Copy {
    async fn go_on(&mut self, link: &mut Link<impl AsyncFn() -> Result<Client>>, manifest: &Manifest) -> Result<()> {
        let request =
            Request::Read { since: manifest.since, at: manifest.moment.at, streams: self.rest.clone().into() };
        let mut messages = pin!(link.ask(&request).await?);
        while let Some(message) = timeout(SILENCE, messages.try_next()).await?? {
            let (Piece { next }, pages) = protocol::decode(message)?;
            let stream = self.rest.front_mut().context("the node sent more than was asked for")?;
            let (key, is_last) = ((stream.storage, stream.contents), next.is_none());
            match next {
                Some(next) => stream.span.start = next,
                None => drop(self.rest.pop_front()),
            }
            self.pages.extend(pages);
            let bytes: usize = self.pages.iter().map(|page| page.as_bytes().len()).sum();
            if bytes >= SECTION_BYTES || is_last && bytes > 0 {
                self.writer.add(key, std::mem::take(&mut self.pages)).await?;
                self.progress.advance(bytes as u64);
            }
            link.progressed = Instant::now();
        }
        ensure!(self.rest.is_empty(), "the node sent less than was asked for");
        Ok(())
    }
}
