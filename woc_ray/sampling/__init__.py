"""The plain async classes that draw a run. The runtime only holds them in actors. Internal."""
