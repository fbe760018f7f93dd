# cautious study faces --config configs/celeba.yaml --source PATH
# Trains the small network on CelebA's train split, sets the thresholds on its val split, and
# evaluates on its test split. The labels are the data set's own.
source: data/celeba
label: Male  # Or any other of its 40 attributes.
epochs: 10
size: 64
conformity: density
study:
  output: out/faces
