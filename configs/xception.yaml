# The backbone of "Cautious Deep Learning": 2,048 columns. Its weights come from GitHub.
backbone: legacy_xception.tf_in1k
resize: crop
