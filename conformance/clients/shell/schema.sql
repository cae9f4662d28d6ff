-- A schema with one of most things, for the tools that describe and dump.
CREATE SCHEMA shop;
CREATE EXTENSION "uuid-ossp";
CREATE TYPE shop.status AS ENUM ('new', 'paid', 'sent');
CREATE TYPE shop.address AS (street text, zip varchar(10));
CREATE DOMAIN shop.price AS numeric(10, 2) NOT NULL CHECK (VALUE >= 0);
CREATE SEQUENCE shop.invoice_numbers START 1000 INCREMENT 10;
CREATE TABLE shop.customers (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  token uuid NOT NULL DEFAULT uuid_generate_v4(),
  email varchar(80) NOT NULL UNIQUE,
  home shop.address,
  tags text[] DEFAULT '{}',
  profile jsonb
);
CREATE TABLE shop.orders (
  id serial PRIMARY KEY,
  customer_id bigint NOT NULL REFERENCES shop.customers ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
  invoice int DEFAULT nextval('shop.invoice_numbers'),
  status shop.status NOT NULL DEFAULT 'new',
  price shop.price,
  quantity int CHECK (quantity > 0),
  total numeric GENERATED ALWAYS AS (price * quantity) STORED,
  changes int NOT NULL DEFAULT 0
);
CREATE TABLE shop.visits (day date NOT NULL, page text) PARTITION BY RANGE (day);
CREATE TABLE shop.visits_2024 PARTITION OF shop.visits FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
CREATE TABLE shop.visits_rest PARTITION OF shop.visits DEFAULT;
CREATE INDEX ON shop.visits (page);
CREATE INDEX open_orders ON shop.orders (customer_id, id DESC) WHERE status <> 'sent';
CREATE INDEX by_domain ON shop.customers (lower(email));
CREATE INDEX by_profile ON shop.customers USING gin (profile);
CREATE VIEW shop.totals AS
  SELECT c.email, sum(o.total) AS total FROM shop.customers c JOIN shop.orders o ON o.customer_id = c.id GROUP BY c.email;
CREATE FUNCTION shop.count_change() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN NEW.changes := OLD.changes + 1; RETURN NEW; END $$;
CREATE TRIGGER count_change BEFORE UPDATE ON shop.orders FOR EACH ROW EXECUTE FUNCTION shop.count_change();
CREATE FUNCTION shop.orders_of(who bigint) RETURNS bigint LANGUAGE sql STABLE AS
  'SELECT count(*) FROM shop.orders WHERE customer_id = who';
COMMENT ON TABLE shop.orders IS 'What was bought';
COMMENT ON COLUMN shop.orders.total IS 'Before tax';
GRANT USAGE ON SCHEMA shop TO PUBLIC;
GRANT SELECT (id, email) ON shop.customers TO PUBLIC;
ALTER TABLE shop.orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY only_sent ON shop.orders FOR SELECT USING (status = 'sent');

INSERT INTO shop.customers (email, home, tags, profile) VALUES
  ('ann@example.com', ROW('1 High St', 'N1'), '{new,"tab	bed"}', '{"vip": true}'),
  ('bob@example.com', NULL, DEFAULT, NULL);
INSERT INTO shop.orders (customer_id, price, quantity) VALUES (1, 2.50, 4), (1, 10, 1), (2, 0.99, 3);
INSERT INTO shop.visits VALUES ('2024-05-01', '/'), ('2026-01-01', '/cart');
CREATE MATERIALIZED VIEW shop.best AS SELECT email FROM shop.totals WHERE total > 5;
