"""From images to a feature store."""

from pathlib import Path

from cautious._base.distributed import process_group
from cautious._base.errors import CautiousError
from cautious.features import store
from cautious.features.feature_set import FeatureSet
from cautious.jobs.reading import Reader
from cautious.sources.source import Source


def extract(
    images: Path, output: Path, reader: Reader, overwrite: bool = False
) -> FeatureSet | None:
    """Under torchrun, only the leader gets the finished store."""
    store.check_output(output)
    with process_group(reader.choice.device) as world:
        (source,) = reader.find((images, None), more_images=True)
        if not isinstance(source, Source):
            raise CautiousError(
                f"{images} holds features already; give it to calibrate or predict."
            )
        store.write_store(output, source, reader.encoder, overwrite, world)
    return reader.readable(store.open_store(output)) if world.leads else None
