"""The Bloom gate: filters, id lists and rebuilds."""
