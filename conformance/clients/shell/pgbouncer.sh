# shellcheck shell=bash source-path=SCRIPTDIR disable=SC1091,SC2154
source "$(dirname "$0")/common.sh"
[[ $DATABASE_URL =~ ://([^:]+):([^@]+)@([^:/]+):([0-9]+)/(.+) ]]
read -r user password host port database <<<"${BASH_REMATCH[*]:1}"
chmod 777 "$work"
echo "\"$user\" \"$password\"" >"$work/users"
cat >"$work/pgbouncer.ini" <<INI
[databases]
pooled = host=$host port=$port dbname=$database
[pgbouncer]
unix_socket_dir = $work
auth_type = scram-sha-256
auth_file = $work/users
pool_mode = transaction
default_pool_size = 1
server_reset_query_always = 1
INI
# It refuses to run as root.
as_user=()
[ "$(id -u)" != 0 ] || as_user=(-u nobody)
/usr/sbin/pgbouncer "${as_user[@]}" "$work/pgbouncer.ini" &
trap 'kill $!; rm -rf "$work"' EXIT
export TARGET="host=$work port=6432 dbname=pooled user=$user password=$password"
for _ in $(seq 50); do sql -c '' 2>/dev/null && break; sleep 0.1; done

sql -c "CREATE TABLE counter (n int)" -c "INSERT INTO counter VALUES (0)"
echo "UPDATE counter SET n = n + 1" >"$work/script"
pgbench -n -M extended -c 4 -t 10 -f "$work/script" "$TARGET"
expect " 40" "SELECT n FROM counter"
PGTZ=Asia/Tokyo expect "09:00:00+09" "SELECT timestamptz '2024-01-01 00:00Z'"
sql -c "CREATE TEMP TABLE scratch (a int)"
expect " t" "SELECT to_regclass('scratch') IS NULL AS ok"
