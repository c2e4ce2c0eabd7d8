"""A sample shop, and the three failures that `seawall demo` runs against it."""
