# 1,536 columns.
backbone: inception_v4.tf_in1k
resize: crop
