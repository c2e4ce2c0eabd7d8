"""Seawall: a read-through caching proxy."""
