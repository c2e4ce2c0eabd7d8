# yaml-language-server: $schema=seawall.schema.json
origin:
  url: http://127.0.0.1:8000

routes:
  - name: product
    path: /products/{id}
    id: {type: int, min: 1}
    ttl: 5m
