"""The leaves that users write models with, and the checks on their data."""
