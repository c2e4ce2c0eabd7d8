# No ttl, so the origin's headers alone decide what is fresh.
routes:
  - name: tests
    path: /test/{rest:path}
    stale_if_error: 1h
