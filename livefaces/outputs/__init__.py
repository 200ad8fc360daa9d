"""Session outputs: drawing, recordings, result files and notifications."""
