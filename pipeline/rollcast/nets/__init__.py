"""Layers, the optimiser and the one supervised trainer."""
