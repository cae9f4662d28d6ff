//! Answers `COPY weft.backup`.

use std::collections::{BTreeMap, VecDeque};

use weft_catalog::{Definitions, txn_error};
use weft_kv::{Columns, Page, Span, Timestamp, compact, key_after};
use weft_replica::Pin;
use weft_store::VersionSpec;
use weft_txn::{Gateway, Isolation, Staleness, Statement};
use weft_types::{SqlResult, sql_error};

use crate::protocol::{self, Contents, Moment, Piece, Plan, Request, Stream};

pub struct Read(Answer);

enum Answer {
    Plan(Option<Plan>),
    Streams(Streams),
}

struct Streams {
    statement: Statement,
    since: Timestamp,
    /// On `since`, for as long as a stream that is left needs it.
    pin: Option<Pin>,
    rest: VecDeque<Stream>,
}

impl Read {
    pub async fn start(gateway: &Gateway, request: &str) -> SqlResult<Read> {
        let request = hex::decode(request)
            .map_err(|_| sql_error!(INVALID_PARAMETER_VALUE, "a backup is taken with the command weft backup"))?;
        Ok(Read(match protocol::decode(request.into())?.0 {
            Request::Plan { previous, history_nanos } => {
                Answer::Plan(Some(plan(gateway, previous, history_nanos).await?))
            }
            Request::Read { since, at, streams } => {
                Answer::Streams(Streams::new(statement(gateway, Some(at)).await?, since, streams))
            }
        }))
    }

    /// The next message for the client.
    pub async fn next(&mut self) -> SqlResult<Option<Vec<u8>>> {
        Ok(match &mut self.0 {
            Answer::Plan(plan) => plan.take().map(|plan| protocol::encode(&plan, &[], Vec::new())),
            Answer::Streams(streams) => {
                streams.next().await?.map(|(piece, pages)| protocol::encode(&piece, &pages, Vec::new()))
            }
        })
    }
}

impl Streams {
    fn new(statement: Statement, since: Timestamp, streams: Vec<Stream>) -> Streams {
        let pin = Some(statement.gateway().host().pin(since));
        Streams { statement, since, pin, rest: streams.into() }
    }

    async fn next(&mut self) -> SqlResult<Option<(Piece, Vec<Page>)>> {
        let Some(Stream { storage, span, contents }) = self.rest.pop_front() else { return Ok(None) };
        let (slices, next) = if contents == Contents::Rows {
            self.pin = None;
            let mut scan = self.statement.scan(storage, span.clone(), Columns::ALL, false);
            let slices = scan.next(usize::MAX).await.map_err(txn_error)?.unwrap_or_default();
            let next = slices.last().map(|last| key_after(&last.page.key(last.rows.end - 1)));
            (slices, next)
        } else {
            let (at, leads_back) = (self.statement.snapshot(), contents == Contents::History);
            let spec = VersionSpec { storage, span: span.clone(), since: self.since, at, leads_back };
            let chunk = self.statement.gateway().versions(&spec).await.map_err(txn_error)?;
            (chunk.slices, Some(chunk.covered.end))
        };
        let next = next.filter(|next| *next < span.end);
        if let Some(next) = &next {
            self.rest.push_front(Stream { storage, span: Span::new(next, &span.end), contents });
        }
        tokio::task::coop::consume_budget().await;
        Ok(Some((Piece { next }, compact(&slices, Columns::ALL).collect())))
    }
}

pub(crate) async fn statement(gateway: &Gateway, at: Option<Timestamp>) -> SqlResult<Statement> {
    let transaction = gateway.begin(Isolation::Serializable);
    transaction.set_read_only();
    at.into_iter().for_each(|at| transaction.set_staleness(Staleness::At(at)));
    transaction.statement().await.map_err(txn_error)
}

async fn plan(gateway: &Gateway, previous: Option<Moment>, history_nanos: Option<u64>) -> SqlResult<Plan> {
    let present = statement(gateway, None).await?;
    let moment = Moment { at: present.snapshot(), catalog_version: present.catalog_version() };
    // The read has to begin before the retention window has moved past its start.
    let window = gateway.policy().retention / 10 * 9;
    let obstacle = match previous {
        Some(previous) if previous.at >= moment.at => Some("the last one is newer than this cluster's clock"),
        Some(previous)
            if moment.at - previous.at > window || !gateway.retains(previous.at).await.map_err(txn_error)? =>
        {
            Some("the last one is older than weft.retention")
        }
        Some(previous)
            if statement(gateway, Some(previous.at)).await?.catalog_version() != previous.catalog_version =>
        {
            Some("the last one is of another cluster")
        }
        _ => None,
    };
    let previous = previous.filter(|_| obstacle.is_none());
    let mut since =
        previous.map_or(moment.at.saturating_sub(window.min(history_nanos.unwrap_or(window))), |previous| previous.at);
    while previous.is_none() && since < moment.at && !gateway.retains(since).await.map_err(txn_error)? {
        since += (moment.at - since).div_ceil(2);
    }
    let stream = |contents| Stream { storage: Definitions::STORAGE, span: Definitions::span(), contents };
    let mut definitions = Streams::new(present, since, vec![stream(Contents::History), stream(Contents::Rows)]);
    let (mut spans, mut founded) = (BTreeMap::from([(Definitions::STORAGE, Definitions::span())]), moment.at);
    while let Some((_, pages)) = definitions.next().await? {
        for (page, row) in pages.iter().flat_map(|page| (0..page.len()).map(move |row| (page, row))) {
            founded = founded.min(page.timestamp(row));
            let object = page.row(row, Columns::ALL).as_ref().map(Definitions::decode).transpose()?;
            spans.extend(object.iter().flat_map(|object| object.storages()));
        }
    }
    let mut sizes = BTreeMap::new();
    for (storage, bytes) in gateway.splits().await.into_iter().flat_map(|split| split.storage_bytes) {
        *sizes.entry(storage).or_insert(0) += bytes;
    }
    let storages = spans.into_iter().map(|(storage, span)| (storage, span, sizes.get(&storage).copied().unwrap_or(0)));
    let (obstacle, boundaries) = (obstacle.map(String::from), gateway.pinned_boundaries());
    Ok(Plan { moment, since: since.max(founded), obstacle, storages: storages.collect(), boundaries })
}
