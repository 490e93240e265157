"""Random robust models, and their answers by direct search. Nothing here uses duality."""
