"""How far each loop is from instability, in the frequency domain."""
