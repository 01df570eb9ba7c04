"""Makes datasets: benchmarks that are selected, and rationales that a teacher writes."""
