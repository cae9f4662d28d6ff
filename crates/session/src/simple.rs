//! The simple protocol: a string of statements, whose results are sent as text.

use std::sync::Arc;

use weft_parser::{NodeEnum, Parsed, Shape};
use weft_types::SqlResult;

use crate::control::Control;
use crate::cursor::declared_query;
use crate::plan_cache::KEY_BYTES_MAX;
use crate::query::{Query, Text, is_query};
use crate::results::Delivery;
use crate::session::{Work, locate};
use crate::{Client, Session};

/// A statement among several is parsed again if its plan is not cached, so a long one is not looked up.
const SCRIPT_KEY_BYTES_MAX: usize = 4 << 10;

impl Session {
    /// Runs the statements in turn, stopping at the first error. Each is planned only when its turn comes.
    pub async fn query(&mut self, text: &str, client: &mut dyn Client) -> SqlResult<()> {
        self.start_clock();
        self.note_query(text);
        (self.statements.unnamed, self.portals.unnamed) = (None, None);
        let mut shape = std::mem::take(&mut self.shape);
        let result = self.run_text(text, &mut shape, client).await;
        self.shape = shape;
        result.map_err(|error| locate(error, text))
    }

    async fn run_text(&mut self, text: &str, shape: &mut Shape, client: &mut dyn Client) -> SqlResult<()> {
        let control = self.recall_control(text);
        let has_key = control.is_none() && text.len() <= KEY_BYTES_MAX && shape.scan(text);
        let (key, literals) = if has_key { (shape.key(), shape.literals(text)) } else { Default::default() };
        let cached = has_key.then(|| self.engine().plans.get(key, &self.scope, &literals)).flatten();
        let statements = if control.is_some() || cached.is_some() { Vec::new() } else { weft_parser::parse(text)? };
        let cacheable = |node, cached| Work::Query(Query::Text(Text { text, key, literals: &literals, node, cached }));
        let work = match (&control, &statements[..]) {
            (Some(control), _) => Work::Control(control),
            _ if cached.is_some() => cacheable(None, cached),
            (_, [parsed]) if has_key && is_query(parsed) => cacheable(Some(&parsed.node), None),
            _ => return Box::pin(self.run_statements(text, &statements, client)).await,
        };
        self.perform(work, text, Delivery::SIMPLE, true, client).await.map(drop)
    }

    async fn run_statements(&mut self, text: &str, statements: &[Parsed], client: &mut dyn Client) -> SqlResult<()> {
        if statements.is_empty() {
            client.empty_query();
            return self.sync().await;
        }
        let mut shape = Shape::default();
        for (index, parsed) in statements.iter().enumerate() {
            let control = Control::new(&parsed.node)?.map(Arc::new);
            if let Some(control) = control.as_ref().filter(|_| statements.len() == 1) {
                self.remember_control(text, control);
            }
            let (start, own_text) = (parsed.range.start as u32, &text[parsed.range.clone()]);
            let has_key = is_query(parsed) && own_text.len() <= SCRIPT_KEY_BYTES_MAX && shape.scan(own_text);
            let (key, literals) = if has_key { (shape.key(), shape.literals(own_text)) } else { Default::default() };
            let work = match (&control, &parsed.node.node) {
                _ if has_key => {
                    let cached = self.engine().plans.get(key, &self.scope, &literals);
                    Work::Query(Query::Text(Text { text: own_text, key, literals: &literals, node: None, cached }))
                }
                (Some(control), _) => Work::Control(control),
                (_, Some(NodeEnum::DeclareCursorStmt(declare))) => {
                    Work::Declare(declare, Query::Once(declared_query(declare)?))
                }
                _ if is_query(parsed) => Work::Query(Query::Once(&parsed.node)),
                _ => Work::Utility(parsed),
            };
            let performed = self.perform(work, own_text, Delivery::SIMPLE, index + 1 == statements.len(), client).await;
            performed.map_err(|mut error| {
                error.position = error.position.map(|position| position + if has_key { start } else { 0 });
                error
            })?;
            if client.is_full() {
                client.flush().await?;
            }
        }
        Ok(())
    }
}
