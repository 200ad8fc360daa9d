"""Face detection and alignment. This package does not read clocks, start threads or access user files."""
