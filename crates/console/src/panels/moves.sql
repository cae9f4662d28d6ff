SELECT extract(epoch FROM decided_at)::float8 AS time, split_id, action, reason FROM weft.decisions ORDER BY decided_at DESC LIMIT 4
