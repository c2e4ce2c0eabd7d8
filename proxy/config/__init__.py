"""The configuration's schema and loading."""
