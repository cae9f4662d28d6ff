//! `weft.pending_commit_timestamp()` has no value until the commit, so nothing may be computed from it.

use weft_catalog::{Address, Relation};
use weft_functions::{Body, Function};
use weft_types::{SqlError, SqlResult, Type};

use crate::binder::{Binder, Clause};
use crate::query::Output;
use crate::target::{Target, Version};
use crate::{Op, Scalar};

fn is_pending(function: &Function) -> bool {
    function.name.ends_with("pending_commit_timestamp") && !matches!(function.body, Body::User { .. })
}

fn refusal(place: &str) -> SqlError {
    SqlError::unsupported(format_args!("weft.pending_commit_timestamp() {place}"))
}

const NOT_WHOLE: &str = "other than as the whole value of a timestamptz column in VALUES or SET";

impl Binder<'_> {
    pub(crate) fn note_commit_time(&mut self, function: &Function) -> SqlResult<()> {
        if is_pending(function) {
            if !matches!(self.level().clause, Clause::InsertRow | Clause::Values | Clause::Update) {
                return Err(refusal(NOT_WHOLE));
            }
            self.loose_commit_times += 1;
        }
        Ok(())
    }

    /// Takes note if `value`, which `slot` is given, is the commit's time.
    pub(crate) fn place_commit_time(&mut self, target: &Target, slot: usize, value: &Scalar) -> SqlResult<()> {
        if !matches!(value.op, Op::Call(function) if is_pending(function)) {
            return Ok(());
        }
        let Relation::Table(table) = target.named() else { return Err(refusal("through a view")) };
        let mut keys = table.all_indexes().flat_map(|index| &index.key);
        let mut derived = table.columns.iter().flat_map(|column| {
            let generated = column.generated.iter().map(|own| &own.from.expression);
            generated.chain(column.derivation.iter().map(|own| &own.expression))
        });
        let place = match () {
            _ if table.columns[slot].ty != Type::TimestampTz => NOT_WHOLE,
            _ if keys.any(|key| key.slot == slot)
                || table.named_indexes().any(|own| !own.is_primary && own.covers(slot)) =>
            {
                "in a column of a key or an index"
            }
            _ if table.foreign_keys.iter().any(|key| key.slots.contains(&slot)) => "in a column of a foreign key",
            _ if table.checks.iter().any(|check| check.slots.contains(&slot)) => "in a column that a check reads",
            _ if derived.any(|sql| sql.uses.contains(&Address::column(table.oid, slot))) => {
                "in a column that another is computed from"
            }
            _ if table.triggers.iter().any(|trigger| trigger.is_for_each_row) => "in a table with row triggers",
            _ if !table.heirs.is_empty() || table.bound.is_some() => "in a partitioned or inherited table",
            _ => {
                self.loose_commit_times = self.loose_commit_times.saturating_sub(1);
                let stamped = &mut self.definitions.usage.stamped;
                stamped.extend(Some((table.oid, slot)).filter(|own| !stamped.contains(own)));
                return Ok(());
            }
        };
        Err(refusal(place))
    }

    pub(crate) fn check_commit_time_unread(&self, target: &Target, new: &Version, outputs: &[Output]) -> SqlResult<()> {
        let mut stamped = self.definitions.usage.stamped.iter().filter(|own| own.0 == target.base().oid());
        let is_returned =
            |slot: usize| outputs.iter().flat_map(|output| output.value.columns()).any(|id| id == new.slots[slot]);
        if stamped.any(|own| is_returned(own.1)) { Err(refusal("in a column that RETURNING reads")) } else { Ok(()) }
    }

    /// ON CONFLICT may pass the commit's time from `excluded` to the same column, and do nothing else with it.
    pub(crate) fn check_commit_time_kept<'s>(
        &self,
        target: &Target,
        excluded: &Version,
        uses: impl Iterator<Item = (Option<usize>, &'s Scalar)>,
    ) -> SqlResult<()> {
        let stamped = self.definitions.usage.stamped.iter().filter(|own| own.0 == target.base().oid());
        for (assigned, value) in uses {
            let is_misused = |slot: usize| {
                let is_kept = assigned == Some(slot) && value.as_column() == Some(excluded.slots[slot]);
                !is_kept && value.columns().any(|id| id == excluded.slots[slot])
            };
            if stamped.clone().any(|own| is_misused(own.1)) {
                return Err(refusal("in a column that ON CONFLICT reads"));
            }
        }
        Ok(())
    }

    pub(crate) fn check_commit_times_placed(&self) -> SqlResult<()> {
        if self.loose_commit_times == 0 { Ok(()) } else { Err(refusal(NOT_WHOLE)) }
    }
}
