snapshots:
  - name: revenue_history
    relation: ref('revenue')
    config: {unique_key: country, strategy: check, check_cols: all}
