"""Building blocks that the models of several jobs share."""
