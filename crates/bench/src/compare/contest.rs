//! Runs a workload on both systems in turns, and prints the medians as a row of a table.

use std::time::Duration;

use anyhow::Result;

use super::systems::{System, Systems};
use crate::Options;

/// What one system did in one round.
#[derive(Default)]
pub struct Tally {
    pub operations: f64,
    pub seconds: f64,
    /// Of all the operations, or of a sample.
    pub latencies: Vec<Duration>,
}

#[derive(Clone, Copy, Default)]
struct Round {
    per_second: f64,
    cpu_microseconds: f64,
    /// The median and the 99th percentile, in milliseconds.
    latencies: [f64; 2],
}

pub struct Contest<'a> {
    pub options: &'a Options,
    pub systems: &'a [System; 2],
    /// For the chart.
    pub ratios: Vec<(String, f64)>,
    has_header: bool,
}

pub struct Score {
    /// Weft's throughput over PostgreSQL's.
    pub ratio: f64,
    pub postgres_per_second: f64,
}

impl<'a> Contest<'a> {
    pub fn new(options: &'a Options, systems: &'a Systems) -> Contest<'a> {
        Contest { options, systems: &systems.both, ratios: Vec::new(), has_header: false }
    }

    pub async fn on_both(&self, work: impl AsyncFn(&System) -> Result<()>) -> Result<()> {
        work(&self.systems[0]).await?;
        work(&self.systems[1]).await
    }

    /// Like [`Contest::measure`], for a figure that the chart shows.
    pub async fn headline(
        &mut self,
        name: &str,
        round: impl AsyncFn(&System, u32) -> Result<Tally>,
    ) -> Result<Option<Score>> {
        self.headline_prepared(name, async |_| Ok(()), round).await
    }

    pub async fn headline_prepared(
        &mut self,
        name: &str,
        prepare: impl AsyncFn(&System) -> Result<()>,
        round: impl AsyncFn(&System, u32) -> Result<Tally>,
    ) -> Result<Option<Score>> {
        let score = self.measure_prepared(name, prepare, round).await?;
        self.ratios.extend(score.as_ref().map(|score| (name.to_owned(), score.ratio)));
        Ok(score)
    }

    /// `round` is given the round's number. `None` if the workload was not asked for.
    pub async fn measure(
        &mut self,
        name: &str,
        round: impl AsyncFn(&System, u32) -> Result<Tally>,
    ) -> Result<Option<Score>> {
        self.measure_prepared(name, async |_| Ok(()), round).await
    }

    /// `prepare` runs before each round, and is not measured.
    async fn measure_prepared(
        &mut self,
        name: &str,
        prepare: impl AsyncFn(&System) -> Result<()>,
        round: impl AsyncFn(&System, u32) -> Result<Tally>,
    ) -> Result<Option<Score>> {
        if !name.contains(&self.options.only) {
            return Ok(None);
        }
        let mut rounds = Vec::new();
        for number in 0..self.options.rounds {
            let mut pair = [Round::default(); 2];
            for turn in [number as usize % 2, 1 - number as usize % 2] {
                let system = &self.systems[turn];
                prepare(system).await?;
                let before = system.cpu_seconds()?;
                let tally = round(system, number).await?;
                pair[turn] = Round::of(tally, system.cpu_seconds()? - before);
            }
            rounds.push(pair);
        }
        Ok(Some(self.print(name, &rounds)))
    }

    fn print(&mut self, name: &str, rounds: &[[Round; 2]]) -> Score {
        if !std::mem::replace(&mut self.has_header, true) {
            println!("| Workload (Weft / PostgreSQL) | Ratio (range) | A second | p50 ms | p99 ms | Server CPU µs |");
            println!("|---|---|---|---|---|---|");
        }
        let sorted = |figure: &dyn Fn(&[Round; 2]) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (middle, ratios) = (rounds.len() / 2, sorted(&|[ours, theirs]| ours.per_second / theirs.per_second));
        let medians = |figure: fn(&Round) -> f64| [0, 1].map(|system| sorted(&|pair| figure(&pair[system]))[middle]);
        let both = |figure| medians(figure).map(rounded).join(" / ");
        println!(
            "| {name} | **{:.2}** ({:.2} to {:.2}) | {} | {} | {} | {} |",
            ratios[middle],
            ratios[0],
            ratios[ratios.len() - 1],
            both(|round| round.per_second),
            both(|round| round.latencies[0]),
            both(|round| round.latencies[1]),
            both(|round| round.cpu_microseconds),
        );
        Score { ratio: ratios[middle], postgres_per_second: medians(|round| round.per_second)[1] }
    }
}

impl Round {
    fn of(Tally { operations, seconds, mut latencies }: Tally, cpu_seconds: f64) -> Round {
        latencies.sort_unstable();
        let percentile = |share: usize| latencies.get(latencies.len() * share / 100).map_or(0.0, Duration::as_secs_f64);
        Round {
            per_second: operations / seconds,
            cpu_microseconds: 1e6 * cpu_seconds / operations,
            latencies: [50, 99].map(|share| 1e3 * percentile(share)),
        }
    }
}

/// To three significant digits, or to a whole number.
fn rounded(figure: f64) -> String {
    format!("{figure:.*}", (2.0 - figure.log10().floor()).clamp(0.0, 3.0) as usize)
}
