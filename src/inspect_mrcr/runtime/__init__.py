"""The safeguards, which keep a paid run honest: judging responses, retries, scheduling, progress and warnings."""
