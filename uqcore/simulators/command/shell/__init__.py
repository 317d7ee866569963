"""The command as shell code: its programs, its quoting, and how each part of it ended."""
