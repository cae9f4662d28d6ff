//! What is known of a table's rows: how many there are, and a sample of them.

use std::collections::HashMap;
use std::sync::Arc;

use weft_functions::Context;
use weft_types::{Oid, Value};

pub struct TableStatistics {
    pub rows: f64,
    /// By slot, the values of the sampled rows.
    pub(crate) sample: Vec<Vec<Value>>,
    /// By slot, about how many different values the whole table has.
    pub(crate) distinct: Vec<f64>,
}

impl TableStatistics {
    /// Each of `runs` is some neighbouring rows, with a value for each of `slots`.
    pub fn new(rows: f64, slots: usize, runs: &[Vec<Vec<Value>>]) -> TableStatistics {
        let sample = (0..slots).map(|slot| runs.iter().flatten().map(|row| row[slot].clone()).collect()).collect();
        let rows = rows.max(runs.iter().map(Vec::len).sum::<usize>() as f64).max(1.0);
        TableStatistics { rows, sample, distinct: (0..slots).map(|slot| distinct(rows, runs, slot)).collect() }
    }

    pub fn bytes(&self) -> usize {
        self.sample.iter().flatten().map(|value| size_of::<Value>() + value.heap_bytes()).sum()
    }

    pub(crate) fn sampled_rows(&self) -> usize {
        self.sample.first().map_or(0, Vec::len)
    }
}

/// The estimator of Haas and Stokes, which PostgreSQL uses too. A value counts once for each run that has it, since
/// neighbours often agree, and would make a column of many values look like one of few.
fn distinct(rows: f64, runs: &[Vec<Vec<Value>>], slot: usize) -> f64 {
    // For each value, how many runs have it, and the last of them.
    let mut seen = HashMap::<&Value, (usize, usize)>::new();
    for (number, run) in runs.iter().enumerate() {
        for value in run.iter().map(|row| &row[slot]).filter(|value| !value.is_null()) {
            let (count, last) = seen.entry(value).or_insert((1, number));
            *count += usize::from(std::mem::replace(last, number) != number);
        }
    }
    let draws = seen.values().map(|found| found.0).sum::<usize>() as f64;
    let singles = seen.values().filter(|found| found.0 == 1).count() as f64;
    let share = runs.iter().map(Vec::len).sum::<usize>() as f64 / rows;
    // A table has no more values than places where neighbours differ, which bounds a column that rises with the key.
    let neighbours = || runs.iter().flat_map(|run| run.windows(2));
    let changes = neighbours().filter(|pair| pair[0][slot] != pair[1][slot]).count() as f64;
    let stretches = rows * (changes + 0.5) / (neighbours().count() as f64 + 0.5);
    (draws * seen.len() as f64 / (draws - singles + singles * share)).min(stretches).max(seen.len().max(1) as f64)
}

/// What a statement is planned again with, once its tables are known to be large. It shapes only the estimates: the
/// plan is still right for any arguments.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub tables: &'a HashMap<Oid, Arc<TableStatistics>>,
    pub arguments: &'a [Value],
    pub context: &'a Context,
}
