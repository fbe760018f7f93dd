"""From images to features: decoding, backbones, the extraction loop and the feature store."""
