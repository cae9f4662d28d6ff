import datetime
import os
import threading
import uuid
from decimal import Decimal

import psycopg
import pytest
from psycopg.types.composite import CompositeInfo, register_composite
from psycopg.types.enum import EnumInfo
from psycopg.types.json import Jsonb

URL = os.environ["DATABASE_URL"]
connection = psycopg.connect(URL, autocommit=True)


def one(query, *parameters, **options):
    return connection.execute(query, parameters or None, **options).fetchone()


with connection.transaction():
    connection.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TYPE pair AS (n int, label text);
        CREATE TABLE items (id bigserial PRIMARY KEY, name text NOT NULL UNIQUE, price numeric(8, 2), key uuid,
                            seen timestamptz, wait interval, tags text[], data jsonb, blob bytea, mood mood)""")

moods, pair = EnumInfo.fetch(connection, "mood"), CompositeInfo.fetch(connection, "pair")
assert moods and moods.labels == ["sad", "glad"] and pair and list(pair.field_names) == ["n", "label"]
register_composite(pair, connection)
assert one("SELECT ROW(1, 'a b')::pair") == ((1, "a b"),)

seen = datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC)
row = (Decimal("17.70"), uuid.uuid4(), seen, datetime.timedelta(days=1, seconds=5), ["a", None], {"n": [1]}, b"\0\xff")
for binary in (False, True):
    insert = (
        "INSERT INTO items (name, price, key, seen, wait, tags, data, blob) VALUES (%s, %s, %s, %s, %s, %s, %s, %s)"
    )
    returning = " RETURNING price, key, seen, wait, tags, data, blob"
    assert one(insert + returning, str(binary), *row[:5], Jsonb(row[5]), row[6], binary=binary) == row

with connection.transaction():
    with pytest.raises(psycopg.errors.UniqueViolation) as caught, connection.transaction():
        connection.execute("INSERT INTO items (name) VALUES ('True')")
    assert (caught.value.diag.constraint_name, caught.value.diag.table_name) == ("items_name_key", "items")
    connection.cursor().executemany("INSERT INTO items (name, mood) VALUES (%s, %s)", [("x", "sad"), ("y", "glad")])

with connection.cursor().copy("COPY items (name, price) FROM STDIN (FORMAT binary)") as copy:
    copy.set_types(["text", "numeric"])
    for number in range(500):
        copy.write_row((f"bulk {number}", Decimal(number)))
with connection.cursor().copy("COPY (SELECT name FROM items WHERE mood IS NOT NULL ORDER BY mood) TO STDOUT") as copy:
    assert list(copy.rows()) == [("x",), ("y",)]

with connection.transaction(), connection.cursor("scrolling", scrollable=True) as cursor:
    cursor.execute("SELECT price FROM items WHERE name LIKE %s ORDER BY price", ["bulk%"])
    cursor.scroll(498)
    assert cursor.fetchall() == [(498,), (499,)]

with pytest.raises(psycopg.errors.DivisionByZero), connection.pipeline():
    connection.execute("DELETE FROM items")
    connection.execute("SELECT 1 / 0")
assert one("SELECT count(*) FROM items", prepare=True) == (504,)
connection.execute("ALTER TABLE items ADD stock int NOT NULL DEFAULT 3, ALTER name TYPE varchar(20)")
assert one("SELECT sum(stock) FROM items WHERE id = ANY(%s)", [1, 2]) == (6,)

with psycopg.connect(URL, autocommit=True) as listener:
    listener.execute("LISTEN news")
    connection.execute("NOTIFY news, 'hello'")
    assert [notice.payload for notice in listener.notifies(timeout=10, stop_after=1)] == ["hello"]

threading.Timer(0.5, connection.cancel_safe).start()
with pytest.raises(psycopg.errors.QueryCanceled):
    connection.execute("SELECT pg_sleep(30)")
