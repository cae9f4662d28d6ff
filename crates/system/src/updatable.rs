//! Which writes a relation takes by itself, through rules, or through the relations that it shows.

use weft_catalog::{Relation, RuleEvent, TriggerTiming};
use weft_types::Oid;

use crate::lookup::Viewpoint;

// As `pg_relation_is_updatable` gives them.
const UPDATE: i32 = 4;
const INSERT: i32 = 8;
const DELETE: i32 = 16;
/// A view may have been made to show itself.
const DEPTH_MAX: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct Writes(pub i32);

impl Writes {
    pub fn inserts(self) -> bool {
        self.0 & INSERT != 0
    }

    /// The standard asks for both.
    pub fn updates(self) -> bool {
        self.0 & (UPDATE | DELETE) == UPDATE | DELETE
    }
}

impl Viewpoint {
    /// With a slot, only the writes that can reach that column.
    pub(crate) fn writes(&self, mut oid: Oid, slot: Option<usize>, with_triggers: bool) -> Writes {
        let (mut events, mut possible, mut slots) = (0, UPDATE | INSERT | DELETE, slot.map(|slot| vec![slot]));
        for _ in 0..DEPTH_MAX {
            let view = match self.relation(oid) {
                Some(Relation::View(view)) => view,
                Some(Relation::Table(table)) if !table.is_materialized() => return Writes(events | possible),
                _ => break,
            };
            let rules =
                view.rules.iter().filter(|rule| rule.is_instead && !rule.has_condition).map(|rule| match rule.event {
                    RuleEvent::Update => UPDATE,
                    RuleEvent::Insert => INSERT,
                    RuleEvent::Delete => DELETE,
                });
            let triggers =
                view.triggers.iter().filter(|own| with_triggers && own.timing == TriggerTiming::InsteadOf).map(|own| {
                    (UPDATE * i32::from(own.on_update))
                        | (INSERT * i32::from(own.on_insert))
                        | (DELETE * i32::from(own.on_delete))
                });
            events |= possible & rules.chain(triggers).fold(0, |all, own| all | own);
            let Ok(Ok(simple)) = self.request().simple_view(&view) else { break };
            let wanted = slots.unwrap_or_else(|| (0..simple.sources.len()).collect());
            let sources = Vec::from_iter(wanted.into_iter().filter_map(|slot| *simple.sources.get(slot)?));
            possible &= if sources.is_empty() { DELETE } else { possible };
            (oid, slots) = (simple.relation.oid(), Some(sources));
        }
        Writes(events)
    }
}
