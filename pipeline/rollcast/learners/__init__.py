"""Policy learners."""
