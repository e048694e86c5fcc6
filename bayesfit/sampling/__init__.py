"""Draws from the exact posterior, by the fastest sampler that can be trusted with it."""
