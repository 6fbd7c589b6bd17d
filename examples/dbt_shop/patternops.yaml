profiles:
  dev:
    connections:
      wh: {type: postgres, url: "${env:WAREHOUSE_URL}", cleared: [pii]}
    projects:
      shop: {type: dbt, path: shop, connection: wh, schema: shop}
