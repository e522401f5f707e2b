"""Options as people type them, turned into checked values."""
