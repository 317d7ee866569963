"""What the stages that average over the inputs share."""
