"""What comes before and after a run. It imports the benchmark and the safeguards, and neither imports it."""
