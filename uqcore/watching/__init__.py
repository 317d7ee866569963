"""Watching every process of a run: how each one ends, and which are left.

An exported run folder takes this package along, to a machine that may have no uqflow. It
therefore imports only itself and the standard library, and keeps to Python 3.9.
"""
