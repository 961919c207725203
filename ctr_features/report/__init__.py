"""The report of a run. It works from the model and a sample of each set, in plain Python."""
