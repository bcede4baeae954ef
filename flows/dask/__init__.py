"""The executor that runs jobs on Dask workers."""
