"""The shortcut for a spec: linear predictors, independent rows and Normal latent blocks."""
