"""Sources become one indexed row store, and a task takes a selection of it."""
