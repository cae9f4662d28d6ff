"""Times three ways to read a catalog of 1,000 tables, and checks what each finds."""

import os
import subprocess
import time
from collections.abc import Callable

import psycopg
import sqlalchemy

URL = os.environ["DATABASE_URL"]
TABLES = 1000
ROUNDS = 3


def output(*command: str) -> str:
    return subprocess.run([*command, URL], check=True, capture_output=True, text=True).stdout


def describe() -> None:
    assert "t499_pkey" in output("psql", "-X", "-c", r"\d t499")


def reflect() -> None:
    engine, metadata = (
        sqlalchemy.create_engine(URL.replace(URL.split(":")[0], "postgresql+psycopg", 1)),
        sqlalchemy.MetaData(),
    )
    metadata.reflect(engine)
    engine.dispose()
    assert len(metadata.tables) == TABLES


def dump() -> None:
    assert output("pg_dump", "-s").count("CREATE TABLE") == TABLES


def seconds(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


with psycopg.connect(URL, autocommit=True) as connection:
    for number in range(TABLES):
        connection.execute(
            f"CREATE TABLE t{number} (id serial PRIMARY KEY, name text NOT NULL DEFAULT '', n int CHECK (n > 0),"
            f" parent int REFERENCES t{number // 10 * 10}); CREATE INDEX ON t{number} (name)".encode()
        )
    connection.execute("ANALYZE")
for work in (describe, reflect, dump):
    times = [seconds(work) for _ in range(ROUNDS)]
    print(f"{work.__name__}: first {times[0] * 1000:.0f} ms, best {min(times) * 1000:.0f} ms")
