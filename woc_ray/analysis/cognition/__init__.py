"""Scoring answers as in Schulze Buschoff, Akata, Bethge and Schulz (2025), doi:10.1038/s42256-024-00963-y."""
