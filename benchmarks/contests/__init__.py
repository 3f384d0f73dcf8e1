"""A contest gives each contender as a function that works once and returns the seconds."""
