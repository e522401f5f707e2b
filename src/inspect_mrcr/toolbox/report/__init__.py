"""The findings of `analysis/` as text, LaTeX, charts and a page. Nothing is worked out here."""
