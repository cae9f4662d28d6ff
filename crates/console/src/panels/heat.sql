SELECT name, band, array_agg(time) AS times, array_agg(rate) AS rates,
  CASE WHEN has_table_privilege(format('%I.%I', schema_name, table_name), 'SELECT') THEN start_key END AS start_key
FROM (
  SELECT *, coalesce(index_name, table_name) AS name, extract(epoch FROM sampled_at)::float8 AS time,
    ceil(requests_per_second) AS rate
  FROM weft.heat
) AS heat
GROUP BY schema_name, table_name, name, band, start_key
