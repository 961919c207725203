"""`ctr-features evaluate`: what each feature of a run is worth to a linear model."""
