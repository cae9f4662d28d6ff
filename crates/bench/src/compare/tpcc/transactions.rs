//! The five transactions of clause 2. Amounts travel as cents, since the driver has no decimal type.

use anyhow::{Context, Result};
use rand::Rng;
use rand::rngs::SmallRng;

use super::{CUSTOMERS, DISTRICTS, ITEMS, last_name, skewed};
use crate::compare::clients::Session;

macro_rules! stock_updates {
    ($($district:literal)*) => {
        [$(concat!(
            "UPDATE stock SET s_quantity = s_quantity - $3 + CASE WHEN s_quantity - $3 < 10 THEN 91 ELSE 0 END,
                s_ytd = s_ytd + $3, s_order_cnt = s_order_cnt + 1, s_remote_cnt = s_remote_cnt + $4
            WHERE w_id = $1 AND s_i_id = $2 RETURNING s_dist_", $district, ", s_data, s_quantity"
        )),*]
    };
}
const STOCK_UPDATES: [&str; DISTRICTS as usize] = stock_updates!("01" "02" "03" "04" "05" "06" "07" "08" "09" "10");

/// Where a client works.
#[derive(Clone, Copy)]
struct Terminal {
    warehouses: i32,
    warehouse: i32,
    district: i32,
}

impl Terminal {
    fn warehouse_or_other(&self, random: &mut SmallRng, chance_of_other: f64) -> i32 {
        match self.warehouses > 1 && random.random_bool(chance_of_other) {
            true => (self.warehouse - 1 + random.random_range(1..self.warehouses)) % self.warehouses + 1,
            false => self.warehouse,
        }
    }
}

pub async fn any(session: &mut Session, warehouses: i32) -> Result<()> {
    let (warehouse, district) = (session.number as i32 % warehouses + 1, session.random.random_range(1..=DISTRICTS));
    let terminal = Terminal { warehouses, warehouse, district };
    session.command("BEGIN").await?;
    match session.random.random_range(0..100) {
        0..45 if !new_order(session, terminal).await? => return session.command("ROLLBACK").await,
        0..45 => {}
        45..88 => payment(session, terminal).await?,
        88..92 => order_status(session, terminal).await?,
        92..96 => delivery(session, terminal).await?,
        _ => stock_level(session, terminal).await?,
    }
    session.command("COMMIT").await
}

fn customer_number(random: &mut SmallRng) -> i32 {
    skewed(random, 1_023, 259, 1..=CUSTOMERS)
}

/// False for the one order in a hundred that names an item that does not exist.
async fn new_order(session: &mut Session, terminal: Terminal) -> Result<bool> {
    let (Terminal { warehouse, district, .. }, random) = (terminal, &mut session.random);
    let (customer, count, is_valid) = (customer_number(random), random.random_range(5..=15), !random.random_bool(0.01));
    let line = |_| {
        (
            terminal.warehouse_or_other(random, 0.01),
            skewed(random, 8_191, 7_911, 1..=ITEMS),
            random.random_range(1..=10),
        )
    };
    let mut lines: Vec<(i32, i32, i32)> = (0..count).map(line).collect();
    // In one order, so that two of these transactions cannot deadlock.
    lines.sort_unstable();
    if !is_valid {
        lines[count as usize - 1].1 = ITEMS + 1;
    }
    let is_local = i32::from(lines.iter().all(|line| line.0 == warehouse));

    let terms = "SELECT c_discount, c_last, c_credit, w_tax FROM customer JOIN warehouse USING (w_id)
        WHERE w_id = $1 AND d_id = $2 AND c_id = $3";
    session.one(terms, &[&warehouse, &district, &customer]).await?;
    let next = "UPDATE district SET d_next_o_id = d_next_o_id + 1 WHERE w_id = $1 AND d_id = $2
        RETURNING d_next_o_id - 1, d_tax";
    let order: i32 = session.one(next, &[&warehouse, &district]).await?.get(0);
    let insert = "INSERT INTO orders VALUES ($1, $2, $3, $4, localtimestamp, NULL, $5, $6)";
    session.query(insert, &[&warehouse, &district, &order, &customer, &count, &is_local]).await?;
    session.query("INSERT INTO new_order VALUES ($1, $2, $3)", &[&warehouse, &district, &order]).await?;
    for (number, (supplier, item, quantity)) in (1..).zip(lines) {
        let price = "SELECT (i_price * 100)::int, i_name, i_data FROM item WHERE i_id = $1";
        let Some(found) = session.query(price, &[&item]).await?.pop() else { return Ok(false) };
        let (cents, is_remote) = (quantity * found.get::<_, i32>(0), i32::from(supplier != warehouse));
        let stock =
            session.one(STOCK_UPDATES[district as usize - 1], &[&supplier, &item, &quantity, &is_remote]).await?;
        let insert = "INSERT INTO order_line VALUES ($1, $2, $3, $4, $5, $6, NULL, $7, $8::int * 0.01, $9)";
        let info: &str = stock.get(0);
        session
            .query(insert, &[&warehouse, &district, &order, &number, &item, &supplier, &quantity, &cents, &info])
            .await?;
    }
    Ok(true)
}

async fn pick_customer(session: &mut Session, warehouse: i32, district: i32) -> Result<i32> {
    if !session.random.random_bool(0.6) {
        return Ok(customer_number(&mut session.random));
    }
    let name = last_name(skewed(&mut session.random, 255, 223, 0..=999));
    let by_name = "SELECT c_id FROM customer WHERE w_id = $1 AND d_id = $2 AND c_last = $3 ORDER BY c_first";
    let namesakes = session.query(by_name, &[&warehouse, &district, &name]).await?;
    Ok(namesakes.get(namesakes.len().saturating_sub(1) / 2).context("no customer has the name")?.get(0))
}

async fn payment(session: &mut Session, terminal: Terminal) -> Result<()> {
    let (Terminal { warehouse, district, .. }, random) = (terminal, &mut session.random);
    let (cents, home) = (random.random_range(100..=500_000), terminal.warehouse_or_other(random, 0.15));
    let home_district = if home == warehouse { district } else { random.random_range(1..=DISTRICTS) };

    let to_warehouse = "UPDATE warehouse SET w_ytd = w_ytd + $2::int * 0.01 WHERE w_id = $1
        RETURNING w_name, w_street_1, w_street_2, w_city, w_state, w_zip";
    let first = session.one(to_warehouse, &[&warehouse, &cents]).await?;
    let to_district = "UPDATE district SET d_ytd = d_ytd + $3::int * 0.01 WHERE w_id = $1 AND d_id = $2
        RETURNING d_name, d_street_1, d_street_2, d_city, d_state, d_zip";
    let second = session.one(to_district, &[&warehouse, &district, &cents]).await?;
    let customer = pick_customer(session, home, home_district).await?;
    let from_customer = "UPDATE customer SET c_balance = c_balance - $4::int * 0.01,
            c_ytd_payment = c_ytd_payment + $4::int * 0.01, c_payment_cnt = c_payment_cnt + 1,
            c_data = CASE c_credit WHEN 'BC' THEN left($5 || c_data, 500) ELSE c_data END
        WHERE w_id = $1 AND d_id = $2 AND c_id = $3
        RETURNING c_first, c_middle, c_last, c_street_1, c_street_2, c_city, c_state, c_zip, c_phone, c_since, c_credit,
            c_credit_lim, c_discount, c_balance, left(c_data, 200)";
    let note = format!("{customer} {home_district} {home} {district} {warehouse} {cents} ");
    session.one(from_customer, &[&home, &home_district, &customer, &cents, &note]).await?;
    let names = format!("{}    {}", first.get::<_, &str>(0), second.get::<_, &str>(0));
    let record = "INSERT INTO history VALUES ($1, $2, DEFAULT, $3, $4, $5, localtimestamp, $6::int * 0.01, $7)";
    session.query(record, &[&warehouse, &district, &home, &home_district, &customer, &cents, &names]).await.map(drop)
}

async fn order_status(session: &mut Session, Terminal { warehouse, district, .. }: Terminal) -> Result<()> {
    let customer = pick_customer(session, warehouse, district).await?;
    let balance =
        "SELECT c_balance, c_first, c_middle, c_last FROM customer WHERE w_id = $1 AND d_id = $2 AND c_id = $3";
    session.one(balance, &[&warehouse, &district, &customer]).await?;
    let latest = "SELECT o_id, o_entry_d, o_carrier_id FROM orders WHERE w_id = $1 AND d_id = $2 AND o_c_id = $3
        ORDER BY o_id DESC LIMIT 1";
    let order: i32 = session.one(latest, &[&warehouse, &district, &customer]).await?.get(0);
    let lines = "SELECT ol_i_id, ol_supply_w_id, ol_quantity, ol_amount, ol_delivery_d FROM order_line
        WHERE w_id = $1 AND d_id = $2 AND o_id = $3";
    session.one(lines, &[&warehouse, &district, &order]).await.map(drop)
}

async fn delivery(session: &mut Session, Terminal { warehouse, .. }: Terminal) -> Result<()> {
    let carrier = session.random.random_range(1..=10);
    for district in 1..=DISTRICTS {
        let oldest = "SELECT o_id FROM new_order WHERE w_id = $1 AND d_id = $2 ORDER BY o_id LIMIT 1 FOR UPDATE";
        let Some(found) = session.query(oldest, &[&warehouse, &district]).await?.pop() else { continue };
        let order: i32 = found.get(0);
        let remove = "DELETE FROM new_order WHERE w_id = $1 AND d_id = $2 AND o_id = $3";
        session.query(remove, &[&warehouse, &district, &order]).await?;
        let assign = "UPDATE orders SET o_carrier_id = $4 WHERE w_id = $1 AND d_id = $2 AND o_id = $3 RETURNING o_c_id";
        let customer: i32 = session.one(assign, &[&warehouse, &district, &order, &carrier]).await?.get(0);
        let deliver = "UPDATE order_line SET ol_delivery_d = localtimestamp WHERE w_id = $1 AND d_id = $2 AND o_id = $3
            RETURNING (ol_amount * 100)::int";
        let cents: i32 = session
            .query(deliver, &[&warehouse, &district, &order])
            .await?
            .iter()
            .map(|line| line.get::<_, i32>(0))
            .sum();
        let charge = "UPDATE customer SET c_balance = c_balance + $4::int * 0.01, c_delivery_cnt = c_delivery_cnt + 1
            WHERE w_id = $1 AND d_id = $2 AND c_id = $3";
        session.query(charge, &[&warehouse, &district, &customer, &cents]).await?;
    }
    Ok(())
}

async fn stock_level(session: &mut Session, Terminal { warehouse, district, .. }: Terminal) -> Result<()> {
    let threshold = session.random.random_range(10..=20);
    let next = "SELECT d_next_o_id FROM district WHERE w_id = $1 AND d_id = $2";
    let order: i32 = session.one(next, &[&warehouse, &district]).await?.get(0);
    let low = "SELECT count(DISTINCT s_i_id) FROM order_line l JOIN stock s ON s.w_id = l.w_id AND s_i_id = ol_i_id
        WHERE l.w_id = $1 AND d_id = $2 AND o_id >= $3 - 20 AND o_id < $3 AND s_quantity < $4";
    session.one(low, &[&warehouse, &district, &order, &threshold]).await.map(drop)
}
