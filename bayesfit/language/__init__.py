"""Text to an immutable spec. Knows nothing of data or PyMC."""
