"""A profile as text, JSON or CSV."""
