SELECT *, current_user AS role, current_database() AS database FROM weft.health
