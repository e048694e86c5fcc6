"""The log density of any PyMC model."""
