"""Runs become figures, ranks, findings and verdicts, as data with no sentences. No dataset or log is read."""
