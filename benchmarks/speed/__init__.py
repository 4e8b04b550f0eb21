"""The speed benchmark: `make bench`, or `python -m benchmarks.speed --help`."""
