"""Where checkpoints come from: folders, the hub, buckets and uploads."""
