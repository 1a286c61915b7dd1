"""Sites, measurements and tables that the benchmarks share."""
