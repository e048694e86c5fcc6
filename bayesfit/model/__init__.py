"""A spec and its data as one immutable model, and as a PyMC model."""
