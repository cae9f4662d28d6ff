//! Feeds mutated input to everything that Weft parses itself.
//!
//! A case is a function of its seed alone: it takes valid input, damages it, and panics if the code under test panics or
//! gives a wrong answer. It uses no coverage feedback, so it builds with the stable compiler and runs in the tests too.

mod files;
mod mutate;
mod peer;
mod text;
mod wire;

use rand::rngs::SmallRng;

pub use wire::Wire;

pub type Case = fn(&mut SmallRng);

/// Those that need no server.
pub const TARGETS: [(&str, Case); 6] = [
    ("sql", text::sql),
    ("types", text::types),
    ("copy", text::copy),
    ("peer", peer::messages),
    ("log", files::log),
    ("rows", files::rows),
];

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn every_target_survives_its_first_cases() {
        for (_, case) in TARGETS {
            (0..200).for_each(|seed| case(&mut SmallRng::seed_from_u64(seed)));
        }
    }
}
