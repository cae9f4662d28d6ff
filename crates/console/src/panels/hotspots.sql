-- Advice may quote a key.
SELECT coalesce(index_name, table_name) AS name, cause, load_share,
  CASE WHEN has_table_privilege(format('%I.%I', schema_name, table_name), 'SELECT') THEN advice END AS advice
FROM weft.hotspots ORDER BY load_share DESC
