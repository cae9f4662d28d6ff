-- One row for each split of a table, in key order. An interleaved table is in the splits of its parent.
SELECT split_id, coalesce(index_name, table_name) AS name, leader_node, replica_nodes, size_bytes,
  reads_per_second + writes_per_second AS requests_per_second,
  CASE WHEN may_read THEN start_key END AS start_key, CASE WHEN may_read THEN end_key END AS end_key
FROM weft.splits, LATERAL has_table_privilege(format('%I.%I', schema_name, table_name), 'SELECT') AS may_read
LIMIT 5000
