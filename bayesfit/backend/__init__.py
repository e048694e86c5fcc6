"""PyTensor graphs run on NumPy, with no compiler, for one point or a batch of points."""
