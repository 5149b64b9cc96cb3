"""The stored profile: its schema, the log written while running, and the reader."""
