"""Everything that needs torch. Nothing here is imported until it is used."""
