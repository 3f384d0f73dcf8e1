"""Turns a table of readings into episodes."""
