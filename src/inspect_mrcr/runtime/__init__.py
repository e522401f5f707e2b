"""The safeguards of a paid run: retries, scheduling, batches, progress and warnings."""
