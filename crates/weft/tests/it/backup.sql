CREATE ROLE fan;
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE DOMAIN rating AS int CHECK (VALUE BETWEEN 1 AND 5);
CREATE TYPE review AS (stars rating, moods mood[]);
CREATE TABLE singers (id serial PRIMARY KEY, name text UNIQUE, mood mood, review review, tags text[]);
CREATE INDEX ON singers USING gin (tags);
CREATE INDEX ON singers USING gin (to_tsvector('simple', id::text));
CREATE TABLE albums (id int, album int, title text, PRIMARY KEY (id, album))
  INTERLEAVE IN PARENT singers ON DELETE CASCADE;
CREATE INDEX by_title ON albums (id, title) INTERLEAVE IN singers;
CREATE TABLE log (what text);
CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 5, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 5, REMAINDER 1);
CREATE TABLE part2 PARTITION OF parts FOR VALUES WITH (MODULUS 5, REMAINDER 2);
CREATE TABLE part3 PARTITION OF parts FOR VALUES WITH (MODULUS 5, REMAINDER 3);
CREATE TABLE part4 PARTITION OF parts FOR VALUES WITH (MODULUS 5, REMAINDER 4);
CREATE VIEW happy AS SELECT name FROM singers WHERE mood = 'happy';
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (NEW.name); RETURN NEW; END $$;
CREATE TRIGGER note AFTER INSERT ON singers FOR EACH ROW EXECUTE FUNCTION note();
GRANT SELECT ON albums TO fan;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO fan;
INSERT INTO singers (name, mood, review, tags)
  SELECT 's' || n, 'happy', (1 + n % 5, '{ok,sad}')::review, ARRAY['t' || n] FROM generate_series(1, 40) AS n;
INSERT INTO albums SELECT id, n, 'a' || n FROM singers, generate_series(1, 3) AS n;
INSERT INTO parts SELECT generate_series(1, 20);
