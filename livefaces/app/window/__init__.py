"""The desktop window of `watch`, `enroll` and `demo`."""
