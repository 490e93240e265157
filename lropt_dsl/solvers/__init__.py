"""How plain convex problems are solved."""
