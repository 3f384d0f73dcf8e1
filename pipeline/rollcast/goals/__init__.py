"""What a policy aims for: the user's reward and termination, laid over a model's."""
