# shellcheck shell=bash source-path=SCRIPTDIR disable=SC1091
source "$(dirname "$0")/common.sh"
pgbench -q -i --foreign-keys "$DATABASE_URL"
for mode in simple extended prepared; do
  pgbench -n -M "$mode" -c 2 -t 25 --max-tries 100 "$DATABASE_URL" | grep -q 'processed: 50/50'
done
expect " t" "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta) AND count(*) = 150 AS ok FROM pgbench_history"
