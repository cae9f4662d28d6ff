# shellcheck shell=bash
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sql() {
  psql -X -q -At -v ON_ERROR_STOP=1 "${TARGET:-$DATABASE_URL}" "$@"
}

# expect TEXT COMMAND: the command's output, with each run of spaces as one, has the text in it.
expect() {
  local output
  output=$(psql -X -v ON_ERROR_STOP=1 "${TARGET:-$DATABASE_URL}" -c "$2" | tr -s ' ')
  grep -qF -- "$1" <<<"$output" || { printf '%s gave\n%s\nwithout: %s\n' "$2" "$output" "$1" && exit 1; }
}

load_schema() {
  sql -f "$(dirname "${BASH_SOURCE[0]}")/schema.sql"
}
