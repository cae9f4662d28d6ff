CREATE TABLE zones (id smallint PRIMARY KEY, name text, borough text, is_airport boolean);
CREATE TABLE drivers (id int PRIMARY KEY, name text, fleet text, hired date, rating real);
CREATE TABLE riders (id bigint PRIMARY KEY, phone varchar(16), tier char(6), joined timestamp);
CREATE TABLE trips (
  id bigint PRIMARY KEY, began timestamp, minutes int, driver int, rider bigint, origin smallint, target smallint,
  km double precision, fare numeric(8, 2), tip numeric(8, 2), payment text, remark text, extras jsonb);
INSERT INTO zones SELECT n, 'zone ' || n, 'borough ' || n % 6, n % 67 = 0 FROM generate_series(0, 264) n;
INSERT INTO drivers SELECT n, 'driver ' || left(md5(n::text), 8), 'fleet ' || abs(hashint4(n) % 45), date '2012-01-01' + n % 4000,
  3 + n % 9 * 0.25
FROM generate_series(0, 29999) n;
INSERT INTO riders SELECT n, '+1555' || lpad((n * 7919::bigint % 10000000)::text, 7, '0'),
  (ARRAY['basic', 'basic', 'silver', 'gold'])[1 + abs(hashint4(n) % 4)], timestamp '2019-01-01' + n % 50000 * interval '1 hour'
FROM generate_series(0, :facts / 8 - 1) n;
INSERT INTO trips SELECT n, timestamp '2025-01-01' + n::bigint * 15552000 / :facts * interval '1 second', 3 + a % 70, b % 30000,
  a % (:facts / 8), a % 265 * (b % 100) / 100, b % 265, 0.5 + a % 120 * 0.25, 3 + a % 9000 / 100.0,
  CASE WHEN b % 3 > 0 THEN b % 1500 / 100.0 END, (ARRAY['card', 'card', 'cash', 'wallet', 'voucher'])[1 + a % 11 % 5],
  CASE WHEN b % 4 = 0 THEN (ARRAY['Late pickup at door ', 'lost umbrella, seat ', 'Detour by exit ', 'great ride no. '])[1 + a % 4] || b % 7001 END,
  jsonb_build_object('seats', 1 + a % 13 % 5, 'app', jsonb_build_object('os', (ARRAY['ios', 'android'])[1 + b % 7 % 2]), 'pooled', a % 9 = 0)
FROM (SELECT n, abs(hashint4(n + 7)::bigint) AS a, abs(hashint4(7 - n)::bigint) AS b FROM generate_series(1, :facts) n) numbers;
CREATE INDEX ON trips (began);
CREATE INDEX ON trips (driver);
CREATE INDEX ON trips (rider);

-- Between boroughs
SELECT o.borough, d.borough, count(*), sum(t.fare), avg(t.minutes)
FROM trips t JOIN zones o ON o.id = t.origin JOIN zones d ON d.id = t.target GROUP BY 1, 2 ORDER BY 1, 2;

-- Airport fares by fleet and tier
SELECT d.fleet, r.tier, sum(t.fare + coalesce(t.tip, 0))
FROM trips t JOIN drivers d ON d.id = t.driver JOIN riders r ON r.id = t.rider JOIN zones z ON z.id = t.target
WHERE z.is_airport AND d.rating >= 4 GROUP BY 1, 2 ORDER BY 1, 2;

-- Tips by hour
SELECT extract(hour FROM began), payment, round(avg(tip / fare), 4) FROM trips WHERE tip IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2;

-- Distinct riders by week
SELECT date_trunc('week', began), count(DISTINCT rider) FROM trips GROUP BY 1 ORDER BY 1;

-- Distinct routes
SELECT count(*) FROM (SELECT DISTINCT origin, target FROM trips WHERE km > 5) routes;

-- Complaints
SELECT d.fleet, count(*) FROM trips t JOIN drivers d ON d.id = t.driver
WHERE t.remark LIKE 'Late%' OR t.remark ILIKE '%detour%' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5;

-- Riders by phone number
SELECT count(*), sum(t.fare) FROM trips t JOIN riders r ON r.id = t.rider WHERE r.phone LIKE '%77%';

-- Best earners
SELECT driver, sum(fare) AS earned, count(*) FROM trips GROUP BY driver ORDER BY earned DESC, driver LIMIT 25;

-- Dearest by the kilometre
SELECT id, fare, km FROM trips WHERE payment = 'cash' ORDER BY fare / km::numeric DESC, id LIMIT 10;

-- Busiest zones of each borough
SELECT borough, name, trips FROM (
  SELECT z.borough, z.name, count(*) AS trips, dense_rank() OVER (PARTITION BY z.borough ORDER BY count(*) DESC) AS place
  FROM trips t JOIN zones z ON z.id = t.origin GROUP BY 1, 2) ranked
WHERE place <= 2 ORDER BY 1, 3, 2;

-- Each driver's last trip
SELECT count(*), sum(fare) FROM (
  SELECT fare, row_number() OVER (PARTITION BY driver ORDER BY began DESC, id) AS age FROM trips WHERE payment = 'wallet') numbered
WHERE age = 1;

-- Riders who never tip
SELECT r.tier, count(*) FROM riders r WHERE NOT EXISTS (SELECT FROM trips t WHERE t.rider = r.id AND t.tip > 0) GROUP BY 1 ORDER BY 1;

-- Seats by system
SELECT extras -> 'app' ->> 'os', sum((extras ->> 'seats')::int), count(*) FROM trips GROUP BY 1 ORDER BY 1;

-- Pooled rides
SELECT payment, count(*), max(minutes) FROM trips WHERE extras @> '{"pooled": true}' GROUP BY 1 ORDER BY 1;
