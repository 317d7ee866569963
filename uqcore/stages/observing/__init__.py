"""What the stages that compare with observations share."""
