"""The visit history: stored visits, attendance, corrections, and the face samples of recent visits."""
