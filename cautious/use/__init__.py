"""A model at work: one input at a time, watched for drift, and with a record of its decisions."""
