"""Evaluation, comparisons and plots."""
