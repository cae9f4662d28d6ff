# shellcheck shell=bash source-path=SCRIPTDIR disable=SC1091,SC2154
source "$(dirname "$0")/common.sh"
load_schema
while IFS='#' read -r command text; do
  expect "$text" "$command"
done <<'CASES'
\d shop.orders#id | integer | | not null | nextval('shop.orders_id_seq'::regclass)
\d shop.orders#"open_orders" btree (customer_id, id DESC) WHERE status <> 'sent'::shop.status
\d shop.orders#"orders_quantity_check" CHECK (quantity > 0)
\d shop.orders#FOREIGN KEY (customer_id) REFERENCES shop.customers(id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED
\d shop.orders#count_change BEFORE UPDATE ON shop.orders FOR EACH ROW EXECUTE FUNCTION shop.count_change()
\d shop.orders#POLICY "only_sent" FOR SELECT
\d+ shop.orders#Before tax
\d shop.customers#generated always as identity
\d shop.customers#"by_domain" btree (lower(email::text))
\d shop.customers#TABLE "shop.orders" CONSTRAINT "orders_customer_id_fkey"
\d+ shop.visits#shop.visits_2024 FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')
\d+ shop.totals#GROUP BY c.email;
\d shop.invoice_numbers#bigint | 1000 | 1 | 9223372036854775807 | 10
\d shop.open_orders#btree, for table "shop.orders"
\d shop.address#zip | character varying(10)
\dt+ shop.*#What was bought
\di shop.*#customers_email_key
\dv shop.*#totals
\dm shop.*#best
\ds shop.*#customers_id_seq
\dn+#=U/
\df shop.*#orders_of | bigint | who bigint
\sf shop.orders_of#STABLE
\dT+ shop.*#paid
\dD shop.*#CHECK (VALUE >= 0::numeric)
\dp shop.customers#=r/
\dP shop.*#visits
\dx#uuid-ossp
\du#Superuser
\l#UTF8
CASES

sql -c "\\copy (SELECT * FROM shop.visits ORDER BY day) TO '$work/visits.csv' CSV HEADER"
sql -c "\\copy shop.visits FROM '$work/visits.csv' CSV HEADER"
expect " 2" "SELECT count(*) FROM shop.visits_2024"

# Completion needs a terminal, which script(1) lends.
printf 'SELECT count(*) + 40 FROM shop.custo\t;\n\\q\n' >"$work/keys"
(sleep 2 && cat "$work/keys" && sleep 2) | TERM=xterm script -qec "psql -XAt -P pager=off '$DATABASE_URL'" /dev/null | grep -q '42'
