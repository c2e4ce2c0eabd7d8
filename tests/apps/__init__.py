"""One small shop, written for three frameworks, and visited by real clients with and without the proxy."""
