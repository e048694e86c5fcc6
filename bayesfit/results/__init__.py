"""What a fit holds, and what can be computed from it."""
