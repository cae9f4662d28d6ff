SELECT * FROM weft.nodes ORDER BY zone, node_id
