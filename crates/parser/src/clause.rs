//! Finds the clauses that PostgreSQL's grammar lacks, and leaves a text of the same length that it accepts.

use std::ops::Range;

use weft_types::{SqlError, SqlResult};

use crate::tokens::{self, Cursor};
use crate::{NodeEnum, Parsed, ast, bit_reversal, google};

#[derive(Clone, Debug, PartialEq)]
pub enum Clause {
    /// On `CREATE TABLE` and `CREATE INDEX`, and as `ALTER TABLE ... SET INTERLEAVE`.
    Interleave(InterleaveClause),
    /// PostgreSQL reads these words as dropping a column named `interleave`, so that command stays in the statement.
    DropInterleave,
    /// The rows of `SPLIT AT VALUES`.
    SplitAt(Vec<Vec<ast::Node>>),
    /// The rows of `UNSPLIT AT VALUES`, or `None` for `UNSPLIT ALL`.
    Unsplit(Option<Vec<Vec<ast::Node>>>),
    Scatter,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InterleaveClause {
    pub parent: ast::RangeVar,
    /// `None` without the word `PARENT`.
    pub rule: Option<ParentRule>,
}

/// What deleting a parent row does to its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParentRule {
    NoAction,
    Cascade,
}

/// What was cut out of one statement.
#[derive(Default)]
pub(crate) struct Cut {
    pub statement_start: usize,
    clause: Option<Clause>,
    primary_key: Option<ast::Constraint>,
    bit_reversals: Vec<usize>,
}

impl Cut {
    /// Puts what was cut into the statement that was parsed without it.
    pub fn restore(self, statement: &mut Parsed) {
        match (&mut statement.node.node, self.primary_key) {
            (Some(NodeEnum::CreateStmt(create)), Some(key)) => {
                create.table_elts.iter_mut().for_each(google::translate_timestamp);
                create.table_elts.push(ast::Node { node: Some(NodeEnum::Constraint(Box::new(key))) });
            }
            (Some(NodeEnum::AlterTableStmt(alter)), _) if self.clause.is_some() => alter.cmds.clear(),
            _ => {}
        }
        bit_reversal::restore(&mut statement.node, &self.bit_reversals);
        statement.clause = self.clause;
    }
}

/// A valid `ALTER TABLE` command, shorter than any of ours, that holds their place.
const STAND_IN: &str = "DROP x";

struct Cutter<'a> {
    sql: &'a str,
    standard: String,
}

/// The text in PostgreSQL's grammar and what was cut from it, or `None` if it has none of our clauses.
pub(crate) fn cut_clauses(sql: &str) -> SqlResult<Option<(String, Vec<Cut>)>> {
    let Some(tokens) = tokens::scan(sql) else { return Ok(None) };
    let (mut cutter, mut cuts) = (Cutter { sql, standard: sql.into() }, Vec::new());
    for statement in tokens.split(|token| token.token() == ast::Token::Ascii59) {
        let mut cursor = Cursor::new(sql, statement);
        let mut cut = Cut { statement_start: cursor.offset(), ..Cut::default() };
        for range in bit_reversal::find(cursor) {
            cut.bit_reversals.push(range.start);
            cutter.overwrite(range, bit_reversal::STAND_IN);
        }
        if cursor.eat(&["create"]) {
            while cursor.eat_any(&["unique", "global", "local", "temp", "temporary", "unlogged"]) {}
            let is_table = cursor.eat(&["table"]);
            if is_table || cursor.eat(&["index"]) {
                cutter.create(cursor, is_table, &mut cut)?;
            }
        } else if cursor.eat(&["alter", "table"]) || cursor.eat(&["alter", "index"]) {
            cut.clause = cutter.alter(cursor)?;
        }
        if cut.clause.is_some() || cut.primary_key.is_some() || !cut.bit_reversals.is_empty() {
            cuts.push(cut);
        }
    }
    Ok((cutter.standard != sql).then_some((cutter.standard, cuts)))
}

impl Cutter<'_> {
    fn overwrite(&mut self, range: Range<usize>, text: &str) {
        let padded = text.to_owned() + &" ".repeat(range.len() - text.len());
        self.standard.replace_range(range, &padded);
    }

    fn create(&mut self, mut cursor: Cursor, is_table: bool, cut: &mut Cut) -> SqlResult<()> {
        let is_query = |cursor: &Cursor| cursor.is_at(&["as"]);
        while !cursor.is_at(&["("]) {
            if cursor.is_at_end() || is_query(&cursor) {
                return Ok(());
            }
            cursor.skip();
        }
        let trailing_comma = cursor.skip();
        while !cursor.is_at_end() && !is_query(&cursor) {
            let start = cursor;
            if is_table && cut.primary_key.is_none() && cursor.eat(&["primary", "key"]) {
                cut.primary_key = Some(google::primary_key(&mut cursor, start.offset())?);
                self.overwrite(cursor.since(start), "");
                if let Some(comma) = &trailing_comma {
                    self.overwrite(comma.clone(), "");
                }
            } else if cut.clause.is_none() && (cursor.eat(&[",", "interleave"]) || cursor.eat(&["interleave"])) {
                cut.clause = Some(interleave(&mut cursor, is_table)?);
                self.overwrite(cursor.since(start), "");
            } else if !is_table && cursor.is_at(&["storing", "("]) {
                cursor.skip();
                self.overwrite(cursor.since(start), "INCLUDE");
            } else if !is_table && cursor.is_at(&["where"]) {
                break;
            } else {
                cursor.skip();
            }
        }
        Ok(())
    }

    fn alter(&mut self, mut cursor: Cursor) -> SqlResult<Option<Clause>> {
        cursor.eat(&["if", "exists"]);
        cursor.eat(&["only"]);
        if cursor.relation_name().is_err() {
            return Ok(None);
        }
        let start = cursor;
        let clause = if cursor.eat(&["set", "interleave"]) {
            interleave(&mut cursor, true)?
        } else if cursor.eat(&["scatter"]) {
            Clause::Scatter
        } else if cursor.eat(&["split"]) {
            cursor.expect(&["at"])?;
            Clause::SplitAt(self.values(&mut cursor)?)
        } else if cursor.eat(&["unsplit", "all"]) {
            Clause::Unsplit(None)
        } else if cursor.eat(&["unsplit"]) {
            cursor.expect(&["at"])?;
            Clause::Unsplit(Some(self.values(&mut cursor)?))
        } else {
            return Ok(None);
        };
        if !cursor.is_at_end() {
            return Err(cursor.error());
        }
        self.overwrite(cursor.since(start), STAND_IN);
        Ok(Some(clause))
    }

    /// `VALUES (...), ...`, whose expressions PostgreSQL parses where they stand.
    fn values(&self, cursor: &mut Cursor) -> SqlResult<Vec<Vec<ast::Node>>> {
        let start = *cursor;
        cursor.expect(&["values"])?;
        loop {
            if !cursor.is_at(&["("]) {
                return Err(cursor.error());
            }
            cursor.skip();
            if !cursor.eat(&[","]) {
                break;
            }
        }
        let range = cursor.since(start);
        let query = crate::parse_query(&(" ".repeat(range.start) + &self.sql[range]))?;
        let rows = query.values_lists.into_iter().filter_map(|row| match row.node {
            Some(NodeEnum::List(row)) => Some(row.items),
            _ => None,
        });
        Ok(rows.collect())
    }
}

/// What follows the word `INTERLEAVE`.
fn interleave(cursor: &mut Cursor, is_table: bool) -> SqlResult<Clause> {
    cursor.expect(&["in"])?;
    // With no name after it, `parent` is itself the name.
    let mut ahead = *cursor;
    let is_enforced = is_table && ahead.eat(&["parent"]) && ahead.is_at_identifier();
    if is_enforced {
        *cursor = ahead;
    }
    let parent = cursor.relation_name()?;
    let mut rule = is_enforced.then_some(ParentRule::NoAction);
    let location = cursor.offset() as i32;
    if is_table && cursor.eat(&["on", "delete"]) {
        if !is_enforced {
            return Err(InterleaveClause::rule_without_parent().at(location));
        } else if cursor.eat(&["cascade"]) {
            rule = Some(ParentRule::Cascade);
        } else {
            cursor.expect(&["no", "action"])?;
        }
    }
    Ok(Clause::Interleave(InterleaveClause { parent, rule }))
}

impl InterleaveClause {
    pub fn rule_without_parent() -> SqlError {
        weft_types::sql_error!(INVALID_TABLE_DEFINITION, "ON DELETE requires INTERLEAVE IN PARENT")
    }
}

/// Tells `DROP INTERLEAVE` from `DROP COLUMN interleave`, which have the same tree.
pub(crate) fn mark_drop_interleave(sql: &str, statement: &mut Parsed) {
    let Some(NodeEnum::AlterTableStmt(alter)) = &statement.node.node else { return };
    let text = &sql[statement.range.clone()];
    let tokens = tokens::scan(text).unwrap_or_default();
    let last_two = &tokens[tokens.len().saturating_sub(2)..];
    if alter.cmds.len() == 1 && Cursor::new(text, last_two).is_at(&["drop", "interleave"]) {
        statement.clause = Some(Clause::DropInterleave);
    }
}
