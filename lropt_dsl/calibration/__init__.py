"""The statistics: how rows are split, and what held-out rows can promise."""
