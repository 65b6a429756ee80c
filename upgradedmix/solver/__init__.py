"""Maximises a route's likelihood: cone program, Newton steps, support search, certificate."""
