"""Learners for a fixed data set, and the choice among them."""
