"""`archbench score`: anyone's detections against any labels. Nothing here imports torch."""
