"""The log density that all three answers share, with latent variables integrated out."""
