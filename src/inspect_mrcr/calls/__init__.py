"""Calls to a model: what came back, whether it is the model's own answer, and whether to try again."""
