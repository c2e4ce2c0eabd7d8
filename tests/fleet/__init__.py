"""Several proxies on real Redis servers."""
