"""What is wrong with labelled data, from its kin and its leave-out scores."""
