"""What goes into a study from elsewhere, and what comes out of it for other tools."""
