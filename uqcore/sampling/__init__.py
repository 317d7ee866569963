"""Drawing from posteriors: sequential Monte Carlo, Markov chains and when to stop them."""
