"""Saving and loading: arrays and JSON, and never code. docs/saving.md defines the format."""
