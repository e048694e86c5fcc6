"""Finding the peaks, and saying what kind each is."""
