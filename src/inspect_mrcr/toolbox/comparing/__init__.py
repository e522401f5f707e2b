"""`mrcr compare`: the two sides of a gate, and the top-ups that buy rows until it decides."""
