"""`mrcr compare`: its two sides, and the top-ups that buy rows until there is a verdict."""
