"""The three answers and their findings."""
