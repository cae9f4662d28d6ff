//! What a web application sends: each request is one statement.

use anyhow::{Result, ensure};
use rand::Rng;

use super::clients::{Session, drive, letters};
use super::contest::Contest;
use super::systems::System;

const USERS_PER_SCALE: i32 = 2_000;
const POSTS_PER_USER: i32 = 10;

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (options, users) = (contest.options, USERS_PER_SCALE * contest.options.scale as i32);
    contest.on_both(async |system| load(system, users).await).await?;
    let round = async |system: &System, _| drive(options, system, async |session| request(session, users).await).await;
    contest.headline("Web application", round).await.map(drop)
}

async fn load(system: &System, users: i32) -> Result<()> {
    let posts = users * POSTS_PER_USER;
    let tables = format!(
        "CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL UNIQUE, name text NOT NULL);
        CREATE TABLE posts (id int PRIMARY KEY, author int NOT NULL REFERENCES users, title text NOT NULL,
            score int NOT NULL, created timestamptz NOT NULL);
        CREATE TABLE comments (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, post int NOT NULL REFERENCES posts,
            author int NOT NULL REFERENCES users, body text NOT NULL, created timestamptz NOT NULL DEFAULT now());
        CREATE TABLE visits (visitor int PRIMARY KEY, count int NOT NULL, latest timestamptz NOT NULL);
        INSERT INTO users SELECT i, 'user' || i || '@example.com', md5(i::text) FROM generate_series(0, {users} - 1) i;
        INSERT INTO posts SELECT i, i % {users}, md5(i::text), i % 97, timestamptz '2020-01-01' + i * interval '1 minute'
            FROM generate_series(0, {posts} - 1) i;
        CREATE INDEX ON posts (author, created);
        CREATE INDEX ON comments (post)"
    );
    system.run(&tables).await?;
    system.run("VACUUM ANALYZE").await.map(drop)
}

async fn request(session: &mut Session, users: i32) -> Result<()> {
    let user = session.random.random_range(0..users);
    match session.random.random_range(0..100) {
        0..35 => {
            let email = format!("user{user}@example.com");
            let found = session.one("SELECT id, name FROM users WHERE email = $1", &[&email]).await?;
            ensure!(found.get::<_, i32>(0) == user, "{email} gave another user");
        }
        35..65 => {
            let latest = "SELECT p.id, p.title, u.name FROM posts p JOIN users u ON u.id = p.author
                WHERE p.author = $1 ORDER BY p.created DESC LIMIT 5";
            let newest = session.query(latest, &[&user]).await?.first().map(|post| post.get::<_, i32>(0));
            ensure!(newest == Some(user + users * (POSTS_PER_USER - 1)), "user {user} has the latest post {newest:?}");
        }
        65..80 => {
            let totals =
                session.one("SELECT count(*), sum(score), max(created) FROM posts WHERE author = $1", &[&user]).await?;
            ensure!(totals.get::<_, i64>(0) == POSTS_PER_USER.into(), "user {user} has the wrong number of posts");
        }
        80..90 => {
            let visit = "INSERT INTO visits VALUES ($1, 1, now())
                ON CONFLICT (visitor) DO UPDATE SET count = visits.count + 1, latest = excluded.latest";
            session.query(visit, &[&user]).await?;
        }
        _ => {
            let (post, body) =
                (session.random.random_range(0..users * POSTS_PER_USER), letters(&mut session.random, 20..=200));
            session
                .one(
                    "INSERT INTO comments (post, author, body) VALUES ($1, $2, $3) RETURNING id",
                    &[&post, &user, &body],
                )
                .await?;
        }
    }
    Ok(())
}
