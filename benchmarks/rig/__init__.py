"""Starts servers, loads them and reads their counters."""
