"""Fuzzers for what woc-ray reads: replies, tables, study files and images. docs/development.md says how to run them."""
