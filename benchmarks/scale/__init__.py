"""Large fabricated stores and workloads."""
