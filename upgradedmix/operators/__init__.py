"""Products with the likelihood matrix, and solves with its information, on plain arrays.

Vectors lie along the last axis, so a stack of them is solved in one call.
"""
