"""Caching rules without I/O. Time is passed in."""
