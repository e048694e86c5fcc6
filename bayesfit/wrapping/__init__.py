"""A user's PyMC model, read into graphs of its parameters and its latent variables."""
