# What `seawall demo` puts in front of the sample shop.
origin:
  url: ${SHOP_URL}
  max_concurrency: 8 # the size of the shop's connection pool
drain: {delay: 0s}
routes:
  - name: product
    path: /products/{id}
    id: {type: int, min: 1}
    ttl: 5m
    invalidates: [listings]
    gate:
      ids: ${SHOP_URL}/internal/product-ids
      complete: true # every new product is created through the proxy
    created_by: {path: /products, id_field: id}
    batch: {path: /products, param: ids, id_field: id}
  - name: stock
    path: /products/{id}/stock
    id: {type: int, min: 1}
    ttl: 2s
    gate: product
  - name: reviews
    path: /products/{id}/reviews
    id: {type: int, min: 1}
    ttl: 5m
    gate: product
  - name: listing
    path: /products
    ttl: 30s
    tags: [listings]
    invalidates: [listings]
