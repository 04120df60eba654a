"""Which host data is on each device, and the plan that a directive makes from that."""
