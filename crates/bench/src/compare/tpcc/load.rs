//! The initial rows of clause 4.3.

use anyhow::Result;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use tokio_postgres::Client;

use super::{CUSTOMERS, DISTRICTS, ITEMS, last_name, skewed};
use crate::compare::clients::{copy, letters, seeded};
use crate::compare::systems::System;

const FIRST_UNDELIVERED: i32 = 2_101;
const LOADED_AT: &str = "2020-01-01 00:00:00";
const NULL: &str = "\\N";

macro_rules! line {
    ($($field:expr),*) => { [$($field.to_string()),*].join("\t") };
}

pub async fn load(system: &System, warehouses: i32) -> Result<()> {
    let (client, random) = (system.connect().await?, &mut seeded());
    let schema = include_str!("schema.sql");
    // Only Weft gets the clauses that are written as comments.
    client.batch_execute(&system.schema(schema)).await?;
    let item = |id: i32| {
        line!(id, random.random_range(1..=10_000), letters(random, 14..=24), cents(random, 100..=10_000), data(random))
    };
    copy(&client, "item", (1..=ITEMS).map(item)).await?;
    for warehouse in 1..=warehouses {
        load_warehouse(&client, random, warehouse).await?;
        load_customers(&client, random, warehouse).await?;
        load_orders(&client, random, warehouse).await?;
    }
    Ok(client.batch_execute("VACUUM ANALYZE").await?)
}

async fn load_warehouse(client: &Client, random: &mut SmallRng, warehouse: i32) -> Result<()> {
    copy(
        client,
        "warehouse",
        [line!(warehouse, letters(random, 6..=10), address(random), rate(random, 2_000), 300_000)],
    )
    .await?;
    let stock = |item: i32| {
        let districts = [(); DISTRICTS as usize].map(|()| letters(random, 24..=24)).join("\t");
        line!(warehouse, item, random.random_range(10..=100), districts, 0, 0, 0, data(random))
    };
    copy(client, "stock", (1..=ITEMS).map(stock)).await?;
    let district = |id: i32| {
        line!(warehouse, id, letters(random, 6..=10), address(random), rate(random, 2_000), 30_000, CUSTOMERS + 1)
    };
    copy(client, "district", (1..=DISTRICTS).map(district)).await.map(drop)
}

async fn load_customers(client: &Client, random: &mut SmallRng, warehouse: i32) -> Result<()> {
    let all = || (1..=DISTRICTS).flat_map(|district| (1..=CUSTOMERS).map(move |customer| (district, customer)));
    let customer = |(district, id): (i32, i32)| {
        let last = last_name(if id <= 1_000 { id - 1 } else { skewed(random, 255, 157, 0..=999) });
        let (phone, credit) =
            (random.random_range(10u64.pow(15)..10u64.pow(16)), if random.random_bool(0.1) { "BC" } else { "GC" });
        let person = line!(letters(random, 8..=16), "OE", last, address(random), phone, LOADED_AT);
        line!(
            warehouse,
            district,
            id,
            person,
            credit,
            50_000,
            rate(random, 5_000),
            -10,
            10,
            1,
            0,
            letters(random, 300..=500)
        )
    };
    copy(client, "customer", all().map(customer)).await?;
    let payment = |(district, id): (i32, i32)| {
        line!(warehouse, district, warehouse, district, id, LOADED_AT, 10, letters(random, 12..=24))
    };
    let history = "history (w_id, d_id, h_c_w_id, h_c_d_id, h_c_id, h_date, h_amount, h_data)";
    copy(client, history, all().map(payment)).await.map(drop)
}

async fn load_orders(client: &Client, random: &mut SmallRng, warehouse: i32) -> Result<()> {
    let (mut orders, mut new_orders, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    for district in 1..=DISTRICTS {
        let mut customers: Vec<_> = (1..=CUSTOMERS).collect();
        customers.shuffle(random);
        for (order, customer) in (1..).zip(customers) {
            let (key, count, is_new) =
                (line!(warehouse, district, order), random.random_range(5..=15), order >= FIRST_UNDELIVERED);
            let carrier = if is_new { NULL.into() } else { random.random_range(1..=10).to_string() };
            orders.push(line!(key, customer, LOADED_AT, carrier, count, 1));
            for number in 1..=count {
                let (delivered, amount) = if is_new { (NULL, cents(random, 1..=999_999)) } else { (LOADED_AT, 0.0) };
                let item = random.random_range(1..=ITEMS);
                lines.push(line!(key, number, item, warehouse, delivered, 5, amount, letters(random, 24..=24)));
            }
            new_orders.extend(is_new.then_some(key));
        }
    }
    for (table, rows) in [("orders", orders), ("new_order", new_orders), ("order_line", lines)] {
        copy(client, table, rows).await?;
    }
    Ok(())
}

fn cents(random: &mut SmallRng, range: std::ops::RangeInclusive<i32>) -> f64 {
    f64::from(random.random_range(range)) / 100.0
}

fn rate(random: &mut SmallRng, most: i32) -> f64 {
    f64::from(random.random_range(0..=most)) / 10_000.0
}

fn address(random: &mut SmallRng) -> String {
    let [street, more, city] = [(); 3].map(|()| letters(random, 10..=20));
    line!(street, more, city, letters(random, 2..=2), format!("{:04}11111", random.random_range(0..10_000)))
}

fn data(random: &mut SmallRng) -> String {
    let mut text = letters(random, 26..=50);
    if random.random_bool(0.1) {
        let start = random.random_range(0..=text.len() - 8);
        text.replace_range(start..start + 8, "ORIGINAL");
    }
    text
}
