"""A run on any engine: its inputs, its fit, its sets, its output folder and its manifest."""
