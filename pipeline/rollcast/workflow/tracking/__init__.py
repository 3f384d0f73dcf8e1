"""Mirrors stage outputs to MLflow, from a process of its own."""
