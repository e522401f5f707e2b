"""`mrcr plan`: what some rows would take of a model, and which rows a budget should buy."""
