"""Logs become one tidy table, and that becomes text, charts and a page. No dataset is read."""
