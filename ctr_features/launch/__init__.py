"""Starting Spark: finding Java, and submitting to a laptop or a cluster."""
