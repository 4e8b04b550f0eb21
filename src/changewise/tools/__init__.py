"""What makes or grades data. It meets the core through manifests and model folders."""
