"""The one model of an observation, which every method that meets data shares."""
