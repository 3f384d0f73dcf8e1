"""What acts, and how it is saved. Nothing here trains."""
