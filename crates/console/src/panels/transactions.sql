SELECT pid, usename AS role, datname AS database, state, query, extract(epoch FROM clock_timestamp() - xact_start)::float8 AS seconds,
  CASE WHEN wait_event_type = 'Lock' THEN pg_blocking_pids(pid) END AS blockers
FROM (
  SELECT * FROM pg_stat_activity WHERE xact_start IS NOT NULL AND application_name <> 'weft console'
  ORDER BY xact_start LIMIT 20
) AS oldest
ORDER BY xact_start
