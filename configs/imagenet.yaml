# ImageNet at full size. The densities come from the training images and the thresholds from a
# seeded half of the validation images; evaluate uses the other half. That leaves 25 a class, so
# an alpha below 0.04 needs --pooled.
backbone: inception_v3.tv_in1k
resize: crop
calibrate:
  alpha: 0.1
  holdout_fraction: 0.5
  neighbors: 256
