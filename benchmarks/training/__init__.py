"""Scripts that train the files in livefaces/data. The livefaces package does not import them."""
