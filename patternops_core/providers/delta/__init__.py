"""Delta Lake on a disk or in S3 as the store."""
