# Mirrors an operational database into a warehouse, masked, with its deletes.
pipeline: shop
schedule: {cron: "*/15 * * * *"}
policy: {quarantine: {limit: 100}}
vars:
  tables: [
    customers, addresses, products, categories, suppliers, warehouses, stock, prices,
    carts, orders, order_lines, payments, refunds, shipments, reviews, coupons,
  ]
stages:
  ${var:table}:
    for_each: {table: "${var:tables}"}
    acquire: {from: ops, object: "${var:table}", incremental: log}
    write: merge
  ${var:table}_out:
    for_each: {table: "${var:tables}"}
    publish: {dataset: "${var:table}", to: warehouse, object: "shop.${var:table}", write: merge}

  customers:
    columns: {email: {type: text, class: pii, mask: hash}}
  addresses:
    columns: {street: {type: text, class: pii, mask: redact}}
