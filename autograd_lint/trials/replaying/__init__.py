"""Running one case again: copies of its inputs, variations and perturbations of it, and its baseline."""
