"""Modes, curvature, intervals, sampling and findings. Knows nothing of syntax."""
