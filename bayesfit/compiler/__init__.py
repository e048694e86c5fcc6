"""A spec and its data to a PyMC model, and its log density as fast callables."""
