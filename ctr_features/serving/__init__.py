"""A model evaluated with no Spark: on one row, a batch or a stream."""
