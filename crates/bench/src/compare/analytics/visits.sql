CREATE TABLE days (day date PRIMARY KEY, month int, weekday text, is_holiday boolean);
CREATE TABLE people (id bigint PRIMARY KEY, email text, country text, age int, plan text);
CREATE TABLE products (id int PRIMARY KEY, name text, category text, brand text, price numeric(8, 2));
CREATE TABLE visits (
  id bigint PRIMARY KEY, at timestamptz, day date, person_id bigint, product_id int, url text, seconds int,
  spent numeric, properties jsonb);
INSERT INTO days SELECT d, extract(month FROM d), to_char(d, 'Dy'), extract(doy FROM d) % 29 = 0
FROM generate_series(timestamp '2024-01-01', '2024-12-31', '1 day') d;
INSERT INTO people SELECT n, 'p' || n || '@' || (ARRAY['mail.example', 'corp.example', 'uni.example'])[1 + n % 3],
  'country ' || abs(hashint4(n) % 40), 18 + abs(hashint4(-n) % 60), (ARRAY['free', 'free', 'free', 'plus', 'pro'])[1 + n % 5]
FROM generate_series(1, :facts / 10) n;
INSERT INTO products SELECT n, 'item ' || md5(n::text), 'category ' || n % 25, 'brand ' || abs(hashint4(n) % 300),
  1 + abs(hashint4(n) % 50000) / 100.0
FROM generate_series(1, 20000) n;
INSERT INTO visits SELECT n, at, (at AT TIME ZONE 'UTC')::date, 1 + a % (:facts / 10), 1 + b % 20000 * (a % 1000) / 1000,
  'https://shop.example/' || (ARRAY['search?q=', 'product/', 'cart/', 'help/returns/', 'checkout/'])[1 + b % 5] || a % 99991,
  b % 600, CASE WHEN a % 8 = 0 THEN round(b % 30000 / 100.0, 2) END,
  jsonb_build_object('device', (ARRAY['phone', 'tablet', 'desktop'])[1 + a % 7 % 3], 'depth', b % 12, 'campaign', 'c' || a % 211)
FROM (
  SELECT n, abs(hashint4(n)::bigint) AS a, abs(hashint4(-n)::bigint) AS b,
    timestamptz '2024-01-01 00:00Z' + n::bigint * 31536000 / :facts * interval '1 second' AS at
  FROM generate_series(1, :facts) n) numbers;
CREATE INDEX ON visits (person_id);
CREATE INDEX ON visits (day);

-- Star join
SELECT p.category, c.country, sum(v.spent), count(*)
FROM visits v JOIN products p ON p.id = v.product_id JOIN people c ON c.id = v.person_id JOIN days d USING (day)
WHERE d.month BETWEEN 3 AND 8 AND c.plan = 'pro' GROUP BY 1, 2 ORDER BY 1, 2;

-- Narrow star join
SELECT d.weekday, p.brand, avg(v.seconds), sum(p.price)
FROM visits v, products p, people c, days d
WHERE p.id = v.product_id AND c.id = v.person_id AND d.day = v.day AND p.category = 'category 7' AND c.age < 30
  AND NOT d.is_holiday
GROUP BY 1, 2 ORDER BY 1, 2;

-- Distinct people
SELECT count(DISTINCT person_id) FROM visits;

-- Distinct counts by month
SELECT date_trunc('month', at), count(DISTINCT person_id), count(DISTINCT product_id), count(*) FILTER (WHERE spent > 100)
FROM visits GROUP BY 1 ORDER BY 1;

-- LIKE
SELECT count(*), avg(seconds) FROM visits WHERE url LIKE '%returns/12%';

-- ILIKE with a join
SELECT c.country, count(*) FROM visits v JOIN people c ON c.id = v.person_id
WHERE v.url ILIKE '%CHECKOUT%' AND c.email LIKE '%@corp.%' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- Top pages
SELECT url, count(*) FROM visits GROUP BY url ORDER BY 2 DESC, 1 LIMIT 10;

-- Top rows
SELECT id, spent, url FROM visits WHERE spent IS NOT NULL ORDER BY spent DESC, id LIMIT 20;

-- Rank within groups
SELECT * FROM (
  SELECT p.category, p.id, sum(v.spent), rank() OVER (PARTITION BY p.category ORDER BY sum(v.spent) DESC)
  FROM visits v JOIN products p ON p.id = v.product_id WHERE v.spent > 0 GROUP BY p.category, p.id) ranked
WHERE rank <= 3 ORDER BY 1, 4, 2;

-- Running total
SELECT day, sum(sum(spent)) OVER (ORDER BY day), avg(count(*)) OVER (ORDER BY day ROWS 6 PRECEDING)
FROM visits GROUP BY day ORDER BY day;

-- Gaps between visits
SELECT count(*), max(gap) FROM (
  SELECT day - lag(day) OVER (PARTITION BY person_id ORDER BY at, id) AS gap FROM visits) gaps WHERE gap > 30;

-- Grouping by jsonb
SELECT properties ->> 'device', count(*), avg((properties ->> 'depth')::int) FROM visits GROUP BY 1 ORDER BY 1;

-- Containment in jsonb
SELECT count(*), sum(spent) FROM visits WHERE properties @> '{"campaign": "c17"}';

-- People who never bought
SELECT country, count(*) FROM people c
WHERE NOT EXISTS (SELECT FROM visits v WHERE v.person_id = c.id AND v.spent > 0) GROUP BY 1 ORDER BY 1;
