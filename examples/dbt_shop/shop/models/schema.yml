sources:
  - {name: raw, schema: public, tables: [{name: raw_orders}]}

models:
  - name: orders
    description: One row for each order.
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - name: country
        data_tests:
          - relationships: {arguments: {to: "ref('countries')", field: code}}
  - name: revenue
    description: What each country has spent.
    config: {meta: {owner: finance@example.com}}
