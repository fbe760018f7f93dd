"""From scores to thresholds, p-values, sets and rejections. Higher scores are more typical."""
