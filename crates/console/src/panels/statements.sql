SELECT query, calls, rows, total_exec_time, mean_exec_time, max_exec_time FROM pg_stat_statements
WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND query NOT LIKE '%json_agg(console)%'
ORDER BY total_exec_time DESC LIMIT 8
