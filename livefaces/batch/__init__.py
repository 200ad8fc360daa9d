"""Batch processing of video files: discovery, parallel workers, checkpoints, stranger clustering and the report."""
