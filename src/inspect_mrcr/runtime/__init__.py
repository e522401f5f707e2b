"""The safeguards, which keep a paid run honest: classifying responses, retries, scheduling, progress and warnings."""
