"""Image and frame input: photos, video files, local cameras and network streams."""
