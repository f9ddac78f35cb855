"""Results as a terminal shows them. These import Rich and the analysis, so a command loads them on first use."""
