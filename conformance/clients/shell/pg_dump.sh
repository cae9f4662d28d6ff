# shellcheck shell=bash source-path=SCRIPTDIR disable=SC1091,SC2154
# With OTHER_SERVER_URL, the dump also travels through that server and back.
source "$(dirname "$0")/common.sh"
load_schema
dump() {
  pg_dump --restrict-key=fixed "$1" | grep -v '^-- Dumped'
}
dump "$DATABASE_URL" >"$work/original.sql"

source=$DATABASE_URL number=0
for server in "$SERVER_URL" ${OTHER_SERVER_URL:+"$OTHER_SERVER_URL" "$SERVER_URL"}; do
  number=$((number + 1))
  name=${DATABASE_URL##*/}_$number
  TARGET=$server/postgres sql -c "CREATE DATABASE $name"
  trap 'rm -rf "$work"; for copy in "${copies[@]}"; do TARGET=${copy%/*}/postgres sql -c "DROP DATABASE ${copy##*/}"; done' EXIT
  copies+=("$server/$name")
  pg_dump -Fc "$source" >"$work/archive"
  source=$server/$name
  pg_restore --exit-on-error --single-transaction -d "$source" "$work/archive"
  dump "$source" >"$work/copy.sql"
  diff "$work/original.sql" "$work/copy.sql"
  diff <(sql -c "TABLE shop.totals ORDER BY 1" -c "TABLE shop.best") <(TARGET=$source sql -c "TABLE shop.totals ORDER BY 1" -c "TABLE shop.best")
  TARGET=$source expect "4 | 1030" "INSERT INTO shop.orders (customer_id, price) VALUES (2, 1) RETURNING id, invoice"
  TARGET=$source sql -c "DELETE FROM shop.orders WHERE id = 4" -c "SELECT setval('shop.orders_id_seq', 3), setval('shop.invoice_numbers', 1020)"
done
