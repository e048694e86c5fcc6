"""A spec joined to its data: every name resolved, every shape known, every level fixed."""
