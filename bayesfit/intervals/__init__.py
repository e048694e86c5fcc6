"""Standard errors, profiles and their cutoffs."""
