"""What made the runs: each version of the simulator and the study, and each environment."""
