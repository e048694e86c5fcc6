"""Reading tables and checking their values. Knows nothing of PyMC."""
