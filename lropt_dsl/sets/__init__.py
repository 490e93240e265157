"""The geometry of uncertainty sets, one file per set."""
