"""What an engineer asks of a model and its log: residuals, changes and baselines."""
