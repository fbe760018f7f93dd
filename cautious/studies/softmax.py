"""What an ordinary ImageNet classifier says of the same images (Fig. 3 of the paper)."""

import timm
import torch
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

from cautious.features.decode import open_image
from cautious.sources.detect import Images, read_source


@torch.inference_mode()
def softmax_top5(images: Images, name: str = "inception_v4.tf_in1k") -> list[str]:
    """For each image, five lines of a probability and a class name."""
    network, names = timm.create_model(name, pretrained=True).eval(), ImageNetInfo("imagenet-1k")
    config = resolve_model_data_config(network)
    prepare, locations = create_transform(**config), read_source(images).locations
    assert locations is not None
    texts = []
    for location in locations:
        image = prepare(open_image(location, 2 * config["input_size"][-1]))
        top = network(image[None])[0].softmax(0).topk(5)
        rows = zip(top.values.tolist(), top.indices.tolist(), strict=True)
        texts.append(
            "\n".join(f"{p:.2f} {names.index_to_description(i).split(',')[0]}" for p, i in rows)
        )
    return texts
