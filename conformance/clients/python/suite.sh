# shellcheck shell=bash
# Runs the tests that come with SQLAlchemy's or Django's source. They are downloaded, at the pinned version.
set -euo pipefail
project=$1 cache=$2
pin=$(grep -i "^$project==" "$(dirname "$0")/requirements.txt")
source=$cache/$project-${pin#*==}
if [ ! -d "$source" ]; then
  "$cache/venv/bin/pip" download -q --no-deps --no-binary "$project" -d "$cache" "$pin"
  tar -xzf "$source.tar.gz" -C "$cache"
fi
cd "$source"

if [ "$project" = sqlalchemy ]; then
  psql -Xq "$DATABASE_URL" -c 'CREATE SCHEMA test_schema' -c 'CREATE SCHEMA test_schema_2'
  # shellcheck disable=SC2086
  exec "$cache/venv/bin/python" -m pytest -q -p no:logging --tb=line --dburi "postgresql+psycopg://${DATABASE_URL#*://}" \
    --maxfail 100000 test/dialect/test_suite.py ${SUITE_OPTIONS:-}
fi

cat >tests/conformance_settings.py <<'PYTHON'
import os
from urllib.parse import urlparse

url = urlparse(os.environ["DATABASE_URL"])
server = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
DATABASES = {
    alias: {"ENGINE": "django.db.backends.postgresql", "NAME": f"{url.path[1:]}_{alias}", **server}
    for alias in ("default", "other")
}
SECRET_KEY = "tests"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False
PYTHON
# shellcheck disable=SC2086
exec "$cache/venv/bin/python" tests/runtests.py --settings conformance_settings --noinput --parallel 1 \
  ${SUITE_OPTIONS:-basic queries aggregation transactions schema migrations}
