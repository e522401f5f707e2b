"""`mrcr generate`: writings from a model, from the user or from the built-in writer become conversations."""
