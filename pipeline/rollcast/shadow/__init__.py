"""A trial beside the running plant: it reads, advises and records, and never writes to it."""
