"""What a log file is: its kind, its header, its separator. Spark, `encode` and `init` all go by this."""
