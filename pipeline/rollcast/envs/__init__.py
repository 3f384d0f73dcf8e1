"""The Gymnasium adapter and the one collector."""
