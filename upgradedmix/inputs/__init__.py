"""Turns what users pass (arrays, tables, formulas) into checked arrays and functionals."""
