"""Grids of settings over seeds, run on Ray and compared with honest statistics."""
