SELECT *, current_user AS role, current_database() AS database,
  ARRAY(SELECT 'node ' || node_id || ': ' || trouble FROM weft.troubles) AS of_disks
FROM weft.health
