//! COPY between a table and the client. `weft-copy` knows the formats; this moves the rows.

use std::sync::Arc;

use weft_catalog::{Catalog, Privileges, Relation, Table, txn_error};
use weft_copy::{Direction, Encoder, OnError, Options, Reader};
use weft_exec::{Expression, ExpressionKind, Plan, Reservation, Rows};
use weft_functions::Context;
use weft_parser::{ast, name_parts};
use weft_table::{BatchSize, Write, WriteKind, Writer};
use weft_txn::Statement;
use weft_types::{NO_TYPMOD, Notice, SqlError, SqlResult, SqlState, Type, Value, quote_identifier, sql_error, utf8};

use crate::backup::is_backup;
use crate::query::Query;
use crate::results::{BATCH_ROWS, Outcome};
use crate::transaction::restart;
use crate::{Client, Format, Session, Tag};

fn format_of(options: &Options) -> Format {
    if options.is_binary() { Format::Binary } else { Format::Text }
}

fn notify(message: String, context: &Context) {
    context.session.notice(Notice::new(SqlState::SUCCESSFUL_COMPLETION, message));
}

impl Session {
    pub(crate) async fn copy(
        &mut self,
        copy: &ast::CopyStmt,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        if copy.is_program || !copy.filename.is_empty() {
            return Err(SqlError::unsupported("COPY with a file or program on the server")
                .hint("Use STDIN or STDOUT, as psql's \\copy does."));
        }
        let rows = match &copy.query {
            None if is_backup(copy) => self.copy_backup(copy, is_alone, client).await?,
            Some(query) => self.copy_to(copy, query, is_alone, client).await?,
            None if copy.is_from => self.copy_from(copy, client).await?,
            None => {
                let catalog = self.current_catalog().await?;
                let (table, slots) = self.copied_table(copy, &catalog)?;
                let columns: Vec<_> = slots.iter().map(|&slot| quote_identifier(&table.columns[slot].name)).collect();
                let (schema, name) =
                    (quote_identifier(catalog.schema_name(table.schema)), quote_identifier(&table.name));
                let select = weft_parser::parse(&format!("SELECT {} FROM ONLY {schema}.{name}", columns.join(", ")))?;
                self.copy_to(copy, &select[0].node, is_alone, client).await?
            }
        };
        Ok(Outcome::Complete(Tag::counted("COPY", rows)))
    }

    /// The table, and the slots of the columns that are copied.
    fn copied_table(&self, copy: &ast::CopyStmt, catalog: &Catalog) -> SqlResult<(Arc<Table>, Vec<usize>)> {
        let name = copy.relation.as_ref().ok_or_else(|| SqlError::internal("COPY names no table"))?;
        let table = match catalog.resolve(&self.scope, name)? {
            Relation::Table(table) if table.partition_key().is_some() && !copy.is_from => {
                return Err(sql_error!(WRONG_OBJECT_TYPE, "cannot copy from partitioned table \"{}\"", table.name)
                    .hint("Try the COPY (SELECT ...) TO variant."));
            }
            Relation::Table(table) if !(table.is_materialized() && copy.is_from) => table,
            other => {
                let direction = if copy.is_from { "to" } else { "from" };
                return Err(sql_error!(
                    WRONG_OBJECT_TYPE,
                    "cannot copy {direction} {} \"{}\"",
                    other.kind(),
                    other.name()
                ));
            }
        };
        let mut slots = Vec::new();
        for name in name_parts(&copy.attlist) {
            let missing =
                || sql_error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name);
            let (slot, column) = table.column(name).ok_or_else(missing)?;
            if column.generated.is_some() {
                return Err(sql_error!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is a generated column")
                    .detail("Generated columns cannot be used in COPY."));
            }
            if slots.contains(&slot) {
                return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
            }
            slots.push(slot);
        }
        if slots.is_empty() {
            slots
                .extend(table.visible_columns().filter(|(_, column)| column.generated.is_none()).map(|(slot, _)| slot));
        }
        Ok((table, slots))
    }

    async fn copy_to(
        &mut self,
        copy: &ast::CopyStmt,
        query: &ast::Node,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<u64> {
        let mut results = self.open_query(&Query::Once(query), is_alone, BATCH_ROWS).await?;
        let no_rows = || sql_error!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
        let names: Vec<_> = results.columns().ok_or_else(no_rows)?.iter().map(|column| column.name.clone()).collect();
        let options = Options::new(&copy.options, Direction::To, &names)?;
        let (format, charset, mut encoder) = (format_of(&options), options.charset(), Encoder::new(options));
        let (mut line, mut field, mut rows) = (Vec::new(), Vec::new(), 0);
        let send = |line: &mut Vec<u8>, client: &mut dyn Client| {
            if !line.is_empty() {
                match charset.is_utf8() {
                    true => client.copy_data(line),
                    false => client.copy_data(&charset.encode(utf8(line)?)?),
                }
                line.clear();
            }
            SqlResult::Ok(())
        };
        client.begin_copy(Direction::To, format, names.len());
        encoder.header(&mut line);
        // Clients expect a header line in a message of its own, but the binary header with the first row.
        if format == Format::Text {
            send(&mut line, client)?;
        }
        while results.has_row(&self.context, u64::MAX).await? {
            for value in results.take_row() {
                field.clear();
                format.write(value, &self.context.style, &mut field);
                encoder.field((!value.is_null()).then_some(&field), &mut line);
            }
            if names.is_empty() {
                encoder.empty_row(&mut line);
            }
            send(&mut line, client)?;
            rows += 1;
            if client.is_full() {
                client.flush().await?;
            }
        }
        encoder.trailer(&mut line);
        send(&mut line, client)?;
        client.end_copy();
        Ok(rows)
    }

    async fn copy_from(&mut self, copy: &ast::CopyStmt, client: &mut dyn Client) -> SqlResult<u64> {
        let mut statement = self.begin_statement().await?;
        let (writer, mut load) = loop {
            let catalog = self.catalog(&statement).await?;
            let (table, slots) = self.copied_table(copy, &catalog)?;
            self.check_writable("COPY FROM")?;
            catalog.require_on_columns(self.scope.role, &Relation::Table(table.clone()), Privileges::INSERT, &slots)?;
            if catalog.applies_policies(self.scope.role, &table) {
                return Err(
                    SqlError::unsupported("COPY FROM with row-level security").hint("Use INSERT statements instead.")
                );
            } else if table.partition_key().is_some() || table.triggers.iter().any(|trigger| trigger.on_insert) {
                return Box::pin(self.copy_as_insert(copy, statement, client)).await;
            }
            let writer = Writer::new(&catalog, &table, WriteKind::Insert, &self.request(&catalog))?;
            match statement.use_objects(writer.objects()).await {
                Ok(()) => break (writer, self.plan_load(copy, table, slots, &catalog)?),
                Err(error) => restart(&mut statement, txn_error(error)).await?,
            }
        };
        client.begin_copy(Direction::From, load.format, load.slots.len());
        client.flush().await?;
        // The input cannot be read twice, so from here on a restart reaches the client as a conflict.
        let mut sink = Sink::Table(writer.begin(&statement, &self.context));
        let count = load.run(&mut sink, &statement, &self.context, client).await?;
        if let Sink::Table(write) = sink {
            write.finish().await?;
        }
        Ok(count)
    }

    /// Loads a table whose rows go to partitions or through triggers.
    async fn copy_as_insert(
        &mut self,
        copy: &ast::CopyStmt,
        mut statement: Statement,
        client: &mut dyn Client,
    ) -> SqlResult<u64> {
        let (plan, catalog, mut load) = loop {
            let catalog = self.catalog(&statement).await?;
            let (table, slots) = self.copied_table(copy, &catalog)?;
            let names: Vec<_> = slots.iter().map(|&slot| &*table.columns[slot].name).collect();
            let plan =
                weft_exec::plan_load(&copy.relation.clone().unwrap_or_default(), &names, &self.request(&catalog))?;
            match statement.use_objects(plan.objects()).await {
                Ok(()) => break (plan, catalog.clone(), self.plan_load(copy, table, slots, &catalog)?),
                Err(error) => restart(&mut statement, txn_error(error)).await?,
            }
        };
        load.defaults.retain(|(_, field, _)| field.is_some());
        client.begin_copy(Direction::From, load.format, load.slots.len());
        client.flush().await?;
        let (standing, engine) = (self.standing(&statement, &catalog), self.engine().executor.clone());
        let (context, rows) = (standing.context.clone(), Rows::new(load.slots.len()));
        let mut insert = Insert {
            plan: plan.clone(),
            statement: statement.clone(),
            engine,
            rows,
            reservation: Reservation::default(),
            count: 0,
        };
        let work = async {
            load.run(&mut Sink::Insert(&mut insert), &statement, &context, client).await?;
            insert.run(&context).await
        };
        self.serve(standing, true, work).await?;
        plan.check_unaltered(&self.shared.state.lock().catalog).map(|()| insert.count)
    }

    fn plan_load(
        &self,
        copy: &ast::CopyStmt,
        table: Arc<Table>,
        slots: Vec<usize>,
        catalog: &Arc<Catalog>,
    ) -> SqlResult<Load> {
        let names: Vec<_> = slots.iter().map(|&slot| table.columns[slot].name.clone()).collect();
        let (options, request) = (Options::new(&copy.options, Direction::From, &names)?, self.request(catalog));
        let condition = |node: &ast::Node| {
            weft_exec::expression(node, ExpressionKind::Check, Some(&table), Some((Type::Bool, NO_TYPMOD)), &request)
        };
        let omitted = table.visible_columns().filter(|(_, column)| column.default.is_some() || column.ty.is_domain());
        let defaults = omitted.map(|(slot, _)| {
            let field = slots.iter().position(|&own| own == slot);
            Ok((slot, field, weft_exec::column_default(&table, slot, &request)?))
        });
        Ok(Load {
            format: format_of(&options),
            on_error: options.on_error,
            skipped: 0,
            reader: Reader::new(options, &table.name),
            defaults: defaults.collect::<SqlResult<_>>()?,

            filter: copy.where_clause.as_deref().map(condition).transpose()?,
            rows: Vec::new(),
            lines: Vec::new(),
            slots,
            table,
        })
    }
}

enum Sink<'a> {
    Table(Write<'a>),
    Insert(&'a mut Insert),
}

/// Rows for a planned INSERT. With triggers it runs just once, on them all, so that it is one statement to them.
struct Insert {
    plan: Arc<Plan>,
    statement: Statement,
    engine: weft_exec::Engine,
    rows: Rows,
    reservation: Reservation,
    count: u64,
}

impl Insert {
    async fn add(&mut self, rows: &[Vec<Value>], slots: &[usize], context: &Context) -> SqlResult<()> {
        for row in rows {
            self.reservation.hold(row, &self.engine)?;
            self.rows.push(slots.iter().map(|&slot| row[slot].clone()));
        }
        if self.plan.calls_routines() { Ok(()) } else { self.run(context).await }
    }

    async fn run(&mut self, context: &Context) -> SqlResult<()> {
        let (mut cursor, none) = (self.plan.run(self.statement.step(), Vec::new()), Rows::new(self.rows.width()));
        cursor.supply(std::mem::replace(&mut self.rows, none));
        cursor.next(context, 1).await?;
        (self.count, self.reservation) = (self.count + cursor.rows_affected(), Reservation::default());
        Ok(())
    }
}

/// A COPY FROM under way.
struct Load {
    table: Arc<Table>,
    slots: Vec<usize>,
    format: Format,
    reader: Reader,
    /// Each with its slot, and its field if the column is copied.
    defaults: Vec<(usize, Option<usize>, Expression)>,
    on_error: OnError,
    skipped: u64,
    filter: Option<Expression>,
    /// The batch is the first `lines.len()` rows; the others are kept for their memory.
    rows: Vec<Vec<Value>>,
    lines: Vec<u64>,
}

impl Load {
    async fn run(
        &mut self,
        sink: &mut Sink<'_>,
        statement: &Statement,
        context: &Context,
        client: &mut dyn Client,
    ) -> SqlResult<u64> {
        let (mut count, mut size, mut has_ended) = (0, BatchSize::default(), false);
        while !has_ended {
            match client.receive_copy().await? {
                Some(data) => self.reader.push(&data),
                None => {
                    self.reader.end();
                    has_ended = true;
                }
            }
            while self.reader.next_row()? {
                let index = self.lines.len();
                self.add_row(statement, context).await?;
                size.add(&self.rows[index]);
                if size.take_if_full() {
                    count += self.write_batch(sink, context).await?;
                }
            }
        }
        count += self.write_batch(sink, context).await?;
        if self.skipped > 0 && !self.on_error.tells_nothing {
            let (rows, verb) = (self.skipped, if self.skipped == 1 { "row was" } else { "rows were" });
            notify(format!("{rows} {verb} skipped due to data type incompatibility"), context);
        }
        Ok(count)
    }

    async fn add_row(&mut self, statement: &Statement, context: &Context) -> SqlResult<()> {
        let (reader, index) = (&self.reader, self.lines.len());
        if index == self.rows.len() {
            self.rows.push(Vec::new());
        }
        let row = &mut self.rows[index];
        row.clear();
        row.resize(self.table.columns.len(), Value::Null);
        for (field, &slot) in self.slots.iter().enumerate() {
            let (ty, typmod) = (self.table.columns[slot].ty, self.table.columns[slot].typmod);
            let value = match self.format {
                Format::Text => reader.text(field).map(|text| Value::parse_as(ty, typmod, false, text, &context.style)),
                Format::Binary => reader.field(field).map(|bytes| {
                    let value = Value::from_binary(ty, bytes)?.coerce(ty, typmod, false)?;
                    value.check_all_domains(ty, &context.style).map(|()| value)
                }),
            };
            row[slot] = match value {
                Some(Ok(value)) => value,
                Some(Err(error)) => return self.reject(field, error, context),
                None if reader.defaulted().contains(&field) => Value::Null,
                None => match Value::Null.check_domain(ty, &context.style) {
                    Ok(()) => Value::Null,
                    Err(error) => return self.reject(field, error, context),
                },
            };
        }
        let on_line = |error| reader.line_error(reader.line(), error);
        for (slot, field, default) in &self.defaults {
            if field.is_none_or(|field| reader.defaulted().contains(&field)) {
                row[*slot] = default.evaluate(&[], statement, context).await.map_err(on_line)?;
            }
        }
        let verdict =
            self.filter.as_ref().map(|filter| filter.evaluate_now(row, context)).transpose().map_err(on_line)?;
        if verdict.is_none_or(|verdict| verdict.as_bool() == Some(true)) {
            self.lines.push(reader.line());
        }
        Ok(())
    }

    /// Fails with the error of a field, or skips its row.
    #[cold]
    fn reject(&mut self, field: usize, error: SqlError, context: &Context) -> SqlResult<()> {
        self.skipped += 1;
        let error = match self.on_error.skipped_max {
            _ if !self.on_error.skips => error,
            Some(most) if self.skipped > most => sql_error!(
                INVALID_TEXT_REPRESENTATION,
                "skipped more than REJECT_LIMIT ({most}) rows due to data type incompatibility"
            ),
            _ => {
                if self.on_error.tells_each {
                    let (line, name) = (self.reader.line(), &self.table.columns[self.slots[field]].name);
                    let text = self.reader.text(field).map_or("null input".into(), |text| format!("\"{text}\""));
                    let place = format!("line {line} for column \"{name}\": {text}");
                    notify(format!("skipping row due to data type incompatibility at {place}"), context);
                }
                return Ok(());
            }
        };
        Err(self.reader.column_error(field, error))
    }

    async fn write_batch(&mut self, sink: &mut Sink<'_>, context: &Context) -> SqlResult<u64> {
        let rows = &mut self.rows[..self.lines.len()];
        match sink {
            Sink::Insert(insert) => Box::pin(insert.add(rows, &self.slots, context)).await?,
            Sink::Table(write) => write.insert(rows).await.map_err(|error| match write.failed_row() {
                Some(row) => self.reader.line_error(self.lines[row], error),
                None => error,
            })?,
        }
        context.session.check_interrupt()?;
        tokio::task::coop::consume_budget().await;
        Ok(self.lines.drain(..).count() as u64)
    }
}
