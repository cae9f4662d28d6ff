//! The functions that read the catalog or the state of sessions.

mod definitions;
pub(crate) mod identity;
mod objects;
mod privileges;
mod sessions;
mod sizes;

use weft_functions::declare::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    definitions::declare(all);
    identity::declare(all);
    objects::declare(all);
    privileges::declare(all);
    sessions::declare(all);
    sizes::declare(all);
    crate::pg::statements::declare(all);
    crate::pg::event_trigger::declare(all);
}
