"""Deep Q-learning, on features that a latent model shapes."""
