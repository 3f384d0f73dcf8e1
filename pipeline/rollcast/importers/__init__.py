"""Readers that turn users' files into rollouts."""
