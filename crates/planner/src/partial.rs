//! Finds the partial and expression indexes that a table's conditions can use.
//!
//! A literal that has to have its value for this, as `'new'` in `status = 'new'` may, is pinned.

use weft_binder::{Op, Scalar, implies, is_same};
use weft_catalog::IndexKind;
use weft_types::SqlResult;

use crate::access::TableLeaf;
use crate::fold::LiteralUse;
use crate::join::{Input, Leaf};
use crate::planner::Planner;

impl Planner<'_> {
    pub(crate) fn table_input(&mut self, mut table: TableLeaf, mut terms: Vec<Scalar>) -> SqlResult<Leaf> {
        self.note_table(&table.table, &table.row);
        // One that cannot be folded fails for every row, and then the table has none to look for.
        let derived = std::mem::take(&mut table.derived).into_iter();
        table.derived = derived.filter_map(|(slot, value)| Some((slot, self.prepare(value).ok()?))).collect();
        for (slot, stored) in &table.derived {
            let indexes = table.table.indexes.iter().filter(|index| index.is_valid);
            let is_partial =
                |index: &&weft_catalog::Index| index.predicate == Some(*slot) && index.kind != IndexKind::Inverted;
            let mut partial = indexes.clone().filter(is_partial).map(|index| index.oid).peekable();
            if partial.peek().is_some() && self.pinning(|constants| implies(&terms, stored, constants)) {
                table.partial.extend(partial);
            }
            if indexes.flat_map(|index| index.declared_key()).any(|key| key.slot == *slot) {
                let mut restate =
                    |node: &Scalar| self.pinning(|constants| is_same(node, stored, constants)).then(|| stored.clone());
                terms.iter_mut().for_each(|term| term.substitute(&mut restate));
            }
        }
        Ok(Leaf { input: Input::Table(table), terms })
    }

    /// If `proof` holds, pins the literals that it looked at.
    fn pinning(&mut self, proof: impl FnOnce(&mut dyn FnMut(&Scalar) -> Option<weft_types::Value>) -> bool) -> bool {
        let mut seen = Vec::new();
        let holds = proof(&mut |node| {
            let Op::Argument(position) = node.op else { return node.as_constant().cloned() };
            let lifted = self.lifted.get(position)?;
            seen.push(lifted.literal);
            Some(lifted.example.clone())
        });
        seen.into_iter().filter(|_| holds).for_each(|literal| self.literals[literal] = LiteralUse::Pinned);
        holds
    }
}
