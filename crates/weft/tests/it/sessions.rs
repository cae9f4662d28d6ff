//! What sessions on different nodes see of one another.

use futures::StreamExt;
use tokio_postgres::{AsyncMessage, NoTls};
use weft_local::wait_for;

use crate::{rows, sql_state, start};

#[tokio::test]
async fn sessions_reach_one_another_across_nodes() {
    let cluster = start(2).await;
    let (near, far) = (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap());

    let (listener, mut connection) = tokio_postgres::connect(&cluster.url(1), NoTls).await.unwrap();
    let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut messages = futures::stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(AsyncMessage::Notification(notification))) = messages.next().await {
            sender.send(notification.payload().to_owned()).unwrap();
        }
    });
    listener.batch_execute("LISTEN news").await.unwrap();
    near.batch_execute("BEGIN; NOTIFY news, 'undone'; ROLLBACK; NOTIFY other, 'unheard'; NOTIFY news, 'sent'")
        .await
        .unwrap();
    assert_eq!(heard.recv().await.unwrap(), "sent");

    let holder = rows(&far, "SELECT pg_backend_pid() FROM pg_advisory_lock(7)").await.remove(0);
    assert_eq!(rows(&near, "SELECT pg_try_advisory_lock(7)").await, ["f"]);
    assert_eq!(sql_state(&near, "SET lock_timeout = 50; SELECT pg_advisory_lock(7)").await, "55P03");
    assert_eq!(rows(&near, "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)").await, [&*holder]);
    assert_eq!(rows(&near, &format!("SELECT pg_terminate_backend({holder})")).await, ["t"]);
    let take = async || Ok((rows(&near, "SELECT pg_try_advisory_lock(7)").await == ["t"]).then_some(()));
    wait_for("the lock of the ended session", take).await.unwrap();
}
