"""Files and tables as typed, checked rows."""
