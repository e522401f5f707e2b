"""The Inspect parts: samples, solvers, scorers, metrics and reference models."""
