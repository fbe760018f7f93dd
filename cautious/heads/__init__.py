"""From features to scores, a module for each kind of head."""
