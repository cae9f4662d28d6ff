//! TPC-C's tables, transactions and consistency conditions, with no keying or think time. The figures are not comparable
//! with audited results. An operation is a transaction of any of the five kinds.

pub mod backup;
mod load;
mod transactions;

use anyhow::{Result, ensure};
use rand::Rng;
use rand::rngs::SmallRng;

use super::clients::drive;
use super::contest::Contest;
use super::systems::System;

const ITEMS: i32 = 100_000;
const DISTRICTS: i32 = 10;
const CUSTOMERS: i32 = 3_000;

/// Each gives the rows that break one of the conditions of clause 3.3.2.
const CONDITIONS: [&str; 9] = [
    "SELECT w_id FROM warehouse w WHERE w_ytd <> (SELECT sum(d_ytd) FROM district WHERE w_id = w.w_id)",
    "SELECT d_id FROM district
        JOIN (SELECT w_id, d_id, max(o_id) o FROM orders GROUP BY 1, 2) o USING (w_id, d_id)
        JOIN (SELECT w_id, d_id, max(o_id) n FROM new_order GROUP BY 1, 2) n USING (w_id, d_id)
        WHERE d_next_o_id - 1 <> o OR o <> n",
    "SELECT d_id FROM new_order GROUP BY w_id, d_id HAVING max(o_id) - min(o_id) + 1 <> count(*)",
    "SELECT w_id, d_id, sum(o_ol_cnt) FROM orders GROUP BY 1, 2
        EXCEPT SELECT w_id, d_id, count(*) FROM order_line GROUP BY 1, 2",
    "SELECT o_id FROM orders LEFT JOIN new_order n USING (w_id, d_id, o_id)
        WHERE (o_carrier_id IS NULL) <> (n.o_id IS NOT NULL)",
    "SELECT o_id FROM orders
        JOIN (SELECT w_id, d_id, o_id, count(*) lines, count(ol_delivery_d) delivered FROM order_line GROUP BY 1, 2, 3) l
        USING (w_id, d_id, o_id)
        WHERE lines <> o_ol_cnt OR delivered <> CASE WHEN o_carrier_id IS NULL THEN 0 ELSE lines END",
    "SELECT w_id, w_ytd FROM warehouse EXCEPT SELECT w_id, sum(h_amount) FROM history GROUP BY 1",
    "SELECT w_id, d_id, d_ytd FROM district EXCEPT SELECT w_id, d_id, sum(h_amount) FROM history GROUP BY 1, 2",
    "SELECT w_id, d_id, sum(c_balance + c_ytd_payment) FROM customer GROUP BY 1, 2
        EXCEPT SELECT w_id, d_id, sum(ol_amount) FROM order_line WHERE ol_delivery_d IS NOT NULL GROUP BY 1, 2",
];

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (options, warehouses) = (contest.options, contest.options.scale as i32);
    contest.on_both(async |system| load::load(system, warehouses).await).await?;
    let round = async |system: &System, _| {
        drive(options, system, async |session| transactions::any(session, warehouses).await).await
    };
    contest.headline("TPC-C", round).await?;
    contest.on_both(check).await
}

async fn check(system: &System) -> Result<()> {
    for condition in CONDITIONS {
        let broken = system.run(condition).await?;
        ensure!(broken.is_empty(), "{} rows break a consistency condition: {condition}", broken.len());
    }
    Ok(())
}

/// NURand of clause 2.1.6, with the constant `shift`.
fn skewed(random: &mut SmallRng, spread: i32, shift: i32, range: std::ops::RangeInclusive<i32>) -> i32 {
    let (least, count) = (*range.start(), range.end() - range.start() + 1);
    ((random.random_range(0..=spread) | random.random_range(range)) + shift) % count + least
}

fn last_name(number: i32) -> String {
    const SYLLABLES: [&str; 10] = ["BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING"];
    [100, 10, 1].map(|place| SYLLABLES[(number / place % 10) as usize]).concat()
}
