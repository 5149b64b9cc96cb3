"""Starts a program under the preload library, and supervises it and its device processes."""
