"""From a fitted distribution to functionals, their covariance, intervals and tests."""
