"""Studies in which some units are measured both ways: estimated kernels, assistance, groups."""
