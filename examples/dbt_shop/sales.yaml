pipeline: sales
description: Checked orders go into the warehouse, dbt models them, and a report comes out.
stages:
  received:
    acquire: {object: data/orders.csv}
    columns:
      id: {type: integer, required: true, unique: true}
      email: {type: text, class: pii}
      country: text
      amount: {type: "decimal(12,2)", min: 0}
      ordered_at: timestamp
  loaded:
    publish: {dataset: received, to: wh, object: raw_orders, write: replace}
  marts:
    models: {project: shop}
  totals:
    acquire: {from: wh, object: shop.revenue}
  report:
    publish: {dataset: totals, object: out/revenue.csv}
