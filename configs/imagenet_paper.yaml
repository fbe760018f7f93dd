# The recipe of "Cautious Deep Learning". Its thresholds come from images that the backbone was
# trained on, so coverage is not guaranteed, and the output says so.
backbone: legacy_xception.tf_in1k
resize: crop
calibrate:
  alpha: 0.1
  conformity: density
  normalize: false
  bandwidth: 1  # The paper uses its library's default without naming it.
  near_copies: 0
  leave_one_out: true
