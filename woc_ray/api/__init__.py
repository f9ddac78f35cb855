"""The path from a study and its options to results, which the Python functions and the command line share."""
