"""The servers: public port, hit lane and admin API."""
