# cautious study faces --config configs/imdb_wiki.yaml --source PATH --shifted PATH
# As celeba.yaml, whose network it reuses, and then evaluates on IMDB-Wiki without recalibrating.
source: data/celeba
shifted: data/imdb_wiki  # Holds imdb_crop, wiki_crop or both.
label: Male
epochs: 10
size: 64
conformity: density
study:
  output: out/faces
