use sqlx::migrate::Migrator;
use sqlx::{Column, Connection, Executor, PgConnection, TypeInfo};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut connection = PgConnection::connect(&std::env::var("DATABASE_URL")?).await?;
    let migrator = Migrator::new(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("migrations")).await?;
    migrator.run(&mut connection).await?;
    migrator.run(&mut connection).await?;

    let insert = "INSERT INTO parts (name) SELECT * FROM unnest($1::text[]) RETURNING id";
    let ids: Vec<i64> = sqlx::query_scalar(insert).bind(["bolt", "nut"]).fetch_all(&mut connection).await?;
    assert_eq!(ids, [1, 2]);

    let mut transaction = connection.begin().await?;
    let mut attempt = transaction.begin().await?;
    let error = sqlx::query("INSERT INTO parts (name) VALUES ($1)").bind("nut").execute(&mut *attempt).await.unwrap_err();
    assert_eq!(error.as_database_error().and_then(|error| error.constraint()), Some("parts_name_key"));
    attempt.rollback().await?;
    assert_eq!(transaction.execute("UPDATE parts SET unit = 'kg'").await?.rows_affected(), 2);
    transaction.commit().await?;

    // What the query macros ask at compile time.
    let described = connection.describe("SELECT name, unit FROM parts WHERE id = $1").await?;
    assert_eq!((described.nullable(0), described.nullable(1)), (Some(false), Some(true)));
    assert_eq!(described.column(1).type_info().name(), "unit");
    Ok(())
}
