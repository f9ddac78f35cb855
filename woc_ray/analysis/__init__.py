"""From stored rows to results. Internal."""
