"""`eval`: scores on labelled data, against K=1 and against controls."""
