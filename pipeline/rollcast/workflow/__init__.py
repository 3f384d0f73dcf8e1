"""The steps, the online loop, and what a DVC stage wraps around them."""
