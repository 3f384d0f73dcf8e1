"""Box-Jenkins process models: low-order transfer functions, and a disturbance model of its own."""
