"""Rollouts, their windows and splits, and the neighbour index."""
