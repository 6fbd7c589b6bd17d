"""PostgreSQL's write-ahead log as a source, through logical decoding and the built-in `pgoutput`."""
