"""Tables, targets and charts."""
