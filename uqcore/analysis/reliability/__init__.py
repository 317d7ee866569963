"""Small probabilities of failure, and the runs that pin them down."""
