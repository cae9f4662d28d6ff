CREATE TABLE singers (singer_id bigint PRIMARY KEY, name text NOT NULL);
CREATE TABLE albums (singer_id bigint, album_id bigint, title text NOT NULL, year int, PRIMARY KEY (singer_id, album_id))
  INTERLEAVE IN PARENT singers ON DELETE CASCADE;
CREATE TABLE songs (singer_id bigint, album_id bigint, track int, seconds int, PRIMARY KEY (singer_id, album_id, track))
  INTERLEAVE IN PARENT albums ON DELETE CASCADE;
CREATE TABLE plays (played_at timestamptz DEFAULT clock_timestamp(), singer_id bigint, PRIMARY KEY (played_at, singer_id));
CREATE INDEX albums_by_year ON albums (singer_id, year) INCLUDE (title) INTERLEAVE IN singers;
INSERT INTO singers SELECT n, 'Singer ' || n FROM generate_series(1, 300) AS n;
INSERT INTO albums SELECT singer_id, n, 'Album ' || n, 1970 + (singer_id * 7 + n * 11) % 55
  FROM singers, generate_series(1, 4) AS n;
INSERT INTO songs SELECT singer_id, album_id, n, 120 + (singer_id * 13 + album_id * 29 + n * 47) % 240
  FROM albums, generate_series(1, 8) AS n;
ALTER TABLE singers SPLIT AT VALUES (101), (201);
ALTER TABLE singers SCATTER;
