"""One indexed row store for any source, and selections from it."""
