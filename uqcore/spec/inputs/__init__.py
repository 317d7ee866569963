"""The sections that describe the inputs."""
