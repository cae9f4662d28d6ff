//! TPC-C's tables, transactions and consistency conditions, with no keying or think time. The figures are not comparable
//! with audited results. An operation is a transaction of any of the five kinds.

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
    "SELECT w_id FROM warehouse WHERE w_ytd <> (SELECT sum(d_ytd) FROM district WHERE d_w_id = w_id)",
    "SELECT d_id FROM district
        JOIN (SELECT o_w_id, o_d_id, max(o_id) o FROM orders GROUP BY 1, 2) o ON o_w_id = d_w_id AND o_d_id = d_id
        JOIN (SELECT no_w_id, no_d_id, max(no_o_id) n FROM new_order GROUP BY 1, 2) n ON no_w_id = d_w_id AND no_d_id = d_id
        WHERE d_next_o_id - 1 <> o OR o <> n",
    "SELECT no_d_id FROM new_order GROUP BY no_w_id, no_d_id HAVING max(no_o_id) - min(no_o_id) + 1 <> count(*)",
    "SELECT o_w_id, o_d_id, sum(o_ol_cnt) FROM orders GROUP BY 1, 2
        EXCEPT SELECT ol_w_id, ol_d_id, count(*) FROM order_line GROUP BY 1, 2",
    "SELECT o_id FROM orders LEFT JOIN new_order ON no_w_id = o_w_id AND no_d_id = o_d_id AND no_o_id = o_id
        WHERE (o_carrier_id IS NULL) <> (no_o_id IS NOT NULL)",
    "SELECT o_id FROM orders
        JOIN (SELECT ol_w_id, ol_d_id, ol_o_id, count(*) lines, count(ol_delivery_d) delivered FROM order_line GROUP BY 1, 2, 3) l
        ON ol_w_id = o_w_id AND ol_d_id = o_d_id AND ol_o_id = o_id
        WHERE lines <> o_ol_cnt OR delivered <> CASE WHEN o_carrier_id IS NULL THEN 0 ELSE lines END",
    "SELECT w_id, w_ytd FROM warehouse EXCEPT SELECT h_w_id, sum(h_amount) FROM history GROUP BY 1",
    "SELECT d_w_id, d_id, d_ytd FROM district EXCEPT SELECT h_w_id, h_d_id, sum(h_amount) FROM history GROUP BY 1, 2",
    "SELECT c_w_id, c_d_id, sum(c_balance + c_ytd_payment) FROM customer GROUP BY 1, 2
        EXCEPT SELECT ol_w_id, ol_d_id, sum(ol_amount) FROM order_line WHERE ol_delivery_d IS NOT NULL GROUP BY 1, 2",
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
