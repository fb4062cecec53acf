"""Products of matrices that are both computed at run time, as in attention."""
