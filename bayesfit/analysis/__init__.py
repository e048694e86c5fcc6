"""What is computed from a fit or a model: predictions, simulations, comparisons and checks."""
