pipeline: first
schedule: {cron: "0 6 * * *", catch_up: latest}
stages:
  readings:
    acquire: {object: data/readings.csv}
    columns:
      celsius: {type: "decimal(4,1)", min: -60, max: 60}
  warmest:
    transform: |
      select station, max(celsius) as celsius from readings group by station
