"""The way to the origin, and the limits on it."""
