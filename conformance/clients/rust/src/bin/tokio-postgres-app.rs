use std::pin::pin;

use tokio_postgres::NoTls;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut client, connection) = tokio_postgres::connect(&std::env::var("DATABASE_URL")?, NoTls).await?;
    tokio::spawn(connection);
    let schema = "CREATE TYPE unit AS ENUM ('kg', 'm'); CREATE TYPE amount AS (n float8, unit unit);
        CREATE TABLE parts (id int PRIMARY KEY, names text[], size amount)";
    client.batch_execute(schema).await?;

    let select = client.prepare("SELECT size FROM parts WHERE id = ANY($1)").await?;
    let Kind::Composite(fields) = select.columns()[0].type_().kind() else { panic!("size is a composite") };
    assert_eq!((select.params(), fields[1].type_().kind()), (&[Type::INT4_ARRAY][..], &Kind::Enum(vec!["kg".into(), "m".into()])));

    let sink = client.copy_in("COPY parts (id, names) FROM STDIN (FORMAT binary)").await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::INT4, Type::TEXT_ARRAY]));
    for id in 0..10 {
        writer.as_mut().write(&[&id, &vec![Some("bolt"), None]]).await?;
    }
    assert_eq!(writer.finish().await?, 10);

    let mut transaction = client.transaction().await?;
    let attempt = transaction.transaction().await?;
    let error = attempt.execute("INSERT INTO parts VALUES ($1)", &[&3]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION));
    attempt.rollback().await?;
    transaction.batch_execute("ALTER TABLE parts ADD stock bigint DEFAULT 7").await?;
    let portal = transaction.bind("SELECT names, stock FROM parts ORDER BY id", &[]).await?;
    let (first, rest) = tokio::try_join!(transaction.query_portal(&portal, 4), transaction.query_portal(&portal, 0))?;
    assert_eq!((first.len(), rest.len()), (4, 6));
    assert_eq!((rest[0].get::<_, Vec<Option<&str>>>(0), rest[0].get::<_, i64>(1)), (vec![Some("bolt"), None], 7));
    Ok(transaction.commit().await?)
}
