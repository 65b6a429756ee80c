"""Ways to state one likelihood as a small program, and to search it for better atoms.

A kernel picks the route that fits its structure. The solver and inference see only `Route`.
"""
