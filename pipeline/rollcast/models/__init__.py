"""World models and how each is trained."""
