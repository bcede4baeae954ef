"""The report, the review pages, thumbnails and clips."""
