# The defaults, spelled out. A key is a flag without its dashes, and a flag wins over its key.
# Each command takes the keys that it has; a section named for a command is for that one alone.
backbone: inception_v3.tv_in1k
alpha: 0.1
novelty_level: 0.05
extract:
  resize: squash
calibrate:
  conformity: fused
  bandwidth: auto
  normalize: auto
  near_copies: auto
  pooled: false
  seed: 0
