"""The evaluator's part in making datasets: selecting benchmarks, and asking a teacher."""
