"""The run folder. Internal; docs/run-folder.md describes the format."""
