"""From image files to a detector, and from files to its verdicts, beside anomalib's models."""

import warnings
from functools import partial

import numpy as np
import torch
from anomalib.models.image.anomaly_dino.torch_model import AnomalyDINOModel
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms import v2

from benchmarks.data import DATA
from benchmarks.timing import seconds
from cautious import CautiousClassifier, CautiousWarning, extract
from cautious._base.text import markdown_table
from cautious.features.encoder import BackboneChoice, Encoder

ROOT, BATCH = DATA / "defects" / "transistor", 4


class Ours:
    """Its times include loading the network, twice."""

    def __init__(self, precision):
        Encoder(BackboneChoice("dinov2", precision=precision, patches=True))  # Fills the caches.
        self.extract = partial(extract, backbone="dinov2", precision=precision, patches=True)

    def fit(self, files):
        self.model = CautiousClassifier(0.05).fit(self.extract(files).features, [0] * len(files))

    def predict(self, files):
        self.scores = -self.model.conformity_scores(self.extract(files).features)[:, 0]


class Theirs:
    """The bare torch model, without Lightning, and without a pass to set a threshold."""

    def __init__(self, model, side, finish):
        self.model, self.finish = model.eval(), finish
        steps = v2.ToImage(), v2.Resize((side, side)), v2.ToDtype(torch.float32, scale=True)
        self.prepare = v2.Compose(
            [*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        )

    @torch.no_grad()
    def outputs(self, files):
        for start in range(0, len(files), BATCH):
            images = (Image.open(file).convert("RGB") for file in files[start : start + BATCH])
            yield self.model(torch.stack(list(map(self.prepare, images))))

    def fit(self, files):
        self.model.training = True  # Its network stays as it is.
        list(self.outputs(files))
        self.finish(self.model)
        self.model.training = False

    def predict(self, files):
        self.scores = np.concatenate([one.pred_score.flatten() for one in self.outputs(files)])


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    train, test = sorted(ROOT.glob("train/*/*")), sorted(ROOT.glob("test/*/*"))
    patchcore = PatchcoreModel(["layer2", "layer3"], "resnet18.a1_in1k")
    contenders = {
        "cautious": Ours("auto"),
        "cautious, `--precision int8`": Ours("int8"),
        "anomalib's AnomalyDINO": Theirs(AnomalyDINOModel(), 336, AnomalyDINOModel.fit),
        "anomalib's PatchCore, ResNet-18 at 256 pixels": Theirs(
            patchcore, 256, lambda model: model.subsample_embedding(0.1)
        ),
    }
    rows = []
    for name, one in contenders.items():
        times = seconds(partial(one.fit, train)), seconds(partial(one.predict, test))
        area = roc_auc_score([file.parent.name != "good" for file in test], one.scores)
        rows.append([name, *(f"{taken:.1f}" for taken in (*times, sum(times))), f"{area:.3f}"])
    header = [f"fit on {len(train)} images, s", f"predict {len(test)}, s", "both", "AUROC"]
    return markdown_table(["", *header], rows)
