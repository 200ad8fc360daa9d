"""Face tracking and visits. All timing uses frame timestamps, never the system clock."""
