"""The fitted model as plain data, and what each part of it means."""
