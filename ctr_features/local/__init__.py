"""The engine for one machine. It needs no Java, and encodes through `serving/`."""
