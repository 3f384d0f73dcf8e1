"""Whether a policy beats the logged behaviour, judged without a simulator."""
