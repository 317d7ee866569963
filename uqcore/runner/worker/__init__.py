"""The worker's side: making a batch's runs, and recording each."""
