"""Runs become aggregates, ranks, findings and verdicts, as data with no sentences. No dataset or log is read."""
