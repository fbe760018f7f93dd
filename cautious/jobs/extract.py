"""From images to a feature store."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cautious._base.distributed import process_group
from cautious._base.errors import CautiousError, warn
from cautious.features import store
from cautious.features.feature_set import FeatureSet
from cautious.jobs.reading import Reader
from cautious.sources.source import Source


def extract(
    images: Path, output: Path, reader: Reader, overwrite: bool = False
) -> FeatureSet | None:
    """A further split joins those that the store has. Under torchrun, only the leader gets the
    finished store.
    """
    store.check_output(output)
    reader.choice = reader.choice if overwrite else store.following(output, reader.choice)
    with process_group(reader.choice.device) as world:
        (source,) = replace(reader, split=None).find((images, None), more_images=True)
        if not isinstance(source, Source):
            raise CautiousError(
                f"{images} holds features already; give it to calibrate or predict."
            )
        if reader.split is not None:
            kept = set() if overwrite else store.splits_in(output)
            asked = reader.in_split(source, images)
            source = source.select(asked | np.isin(source.splits(), list(kept)))
        if world.leads:
            reader.announce(source)
            if source.obstacle:
                warn(source.obstacle)
            reader.advise(source)
        store.write_store(output, source, reader.encoder, overwrite, world)
    return reader.readable(store.open_store(output)) if world.leads else None
