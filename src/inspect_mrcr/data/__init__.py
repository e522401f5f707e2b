"""The labs' sources, one indexed row store for any of them, and selections from it."""
