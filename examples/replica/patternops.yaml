profiles:
  dev:
    connections:
      ops: {type: postgres, url: "${env:SHOP_URL}"}
      warehouse: {type: postgres, url: "${env:WAREHOUSE_URL}"}
