"""Models that are one network over the window: delta, history and latent."""
