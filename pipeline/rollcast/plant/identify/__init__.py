"""Identification: the candidate models of a log, and the choice among them."""
