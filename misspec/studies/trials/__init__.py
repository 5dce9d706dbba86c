"""Trial designs: looks, thresholds and sample sizes."""
