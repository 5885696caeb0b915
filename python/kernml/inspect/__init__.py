"""Questions about a fitted model or a result."""
