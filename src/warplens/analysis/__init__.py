"""What a stored profile says: totals, and views of it for SQL."""
