"""Tree models, which share one feature binning and one tree representation."""
