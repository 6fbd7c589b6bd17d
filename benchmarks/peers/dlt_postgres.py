"""`dlt_postgres.py URL FOLDER`: copies `orders` to the schema `copied`, by dlt's Arrow path and COPY."""

import sys

import dlt
from dlt.sources.sql_database import sql_table

url, folder = sys.argv[1:]
pipeline = dlt.pipeline(
    "shop", pipelines_dir=folder, destination=dlt.destinations.postgres(url), dataset_name="copied"
)
rows = sql_table(url, "orders", backend="pyarrow")
pipeline.run(rows, write_disposition="replace", loader_file_format="csv")
