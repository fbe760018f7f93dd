"""An error rate that holds on any stream, in a program of your own."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, fields
from numbers import Integral, Real
from random import Random
from threading import Lock
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError
from cautious._base.labels import about_twins, as_labels, check_not_blank, twins
from cautious.model.prediction import Prediction
from cautious.use.pilot import Pilot, Ticket
from cautious.use.predictor import AnyModel, model_of, one_or_more

_WAITING = 250_000  # So many of the latest audited or unanswered inputs can still steer.
_FIELDS = [field.name for field in fields(Prediction)]
_NUMBERING = Lock()


@dataclass(slots=True)
class SteeredPrediction(Prediction):
    id: int = 0  # For `Steering.feedback`.
    audited: bool = False  # Whether a person should label it, answered or not.


class Steering:
    """Decides on a stream, and raises the cutoff while its audits show too many wrong answers.

    model: a model file or a fitted estimator, with a `max_error_rate`.
    audit: the share of inputs to audit. It nearly doubles while the cutoff is raised and labels
        keep coming.

    Threads can share it, and a pickle keeps all that it has learned.
    """

    def __init__(self, model: AnyModel, audit: float = 0.05, random_state: Any = 0) -> None:
        if not (isinstance(audit, Real) and 0 <= audit <= 1):
            raise CautiousError(f"audit is {audit!r}; give a share from 0 to 1.")
        seed = int(np.random.default_rng(random_state).integers(2**63))
        self._pilot: Pilot = Pilot(float(audit), Random(seed))
        self._count: int = 0
        self._tickets: OrderedDict[int, Ticket] = OrderedDict()
        self.use(model)

    def use(self, model: AnyModel) -> None:
        """Goes on with another model, such as the same one after an `update`."""
        if (fitted := model_of(model).checked()).policy.max_error_rate is None:
            raise CautiousError("steering keeps an error rate; give the model a max_error_rate.")
        self._pilot.standing(fitted)
        labels = fitted.classes.tolist()
        self._names = {label: str(label) for label in [*labels, *map(str, labels)]}
        self._model = fitted

    def cutoff(self, by: Any = None) -> float | None:
        """The least margin that is answered now, at the site `by`; None if nothing is."""
        standing = self._pilot.standing(self._model, "" if by is None else str(by))
        return standing["cutoff"] if standing else None

    def decide(self, features: Any, by: Any = None) -> Iterator[SteeredPrediction]:
        """For (n, n_features) or one row. Each is decided when the iterator reaches it."""
        features = one_or_more(model := self._model, features)
        batches = model.assess(features, sites=model.sites(by, features, None, model.selector()))
        return (
            self._numbered(*one) for batch in batches for one in self._pilot.decide(model, batch)
        )

    def feedback(self, id: int, label: Any) -> None:
        """An input's true label, at any later time; None if no class fits. A second one corrects
        the first. Those of answers that were not audited are no fair sample, and change nothing.
        """
        if not (isinstance(id, Integral) and 0 < id <= self._count):
            raise CautiousError(f"no input has the id {id!r}; use the one that decide gave it.")
        name = None if label is None else self._name(label)
        if (ticket := self._tickets.get(id)) is not None:
            self._pilot.learn(ticket, name)

    def _name(self, label: Any) -> str:
        (label,) = (given := as_labels(np.array([np.asarray(label).tolist()]), 1)).tolist()
        if label not in self._names:
            check_not_blank(given)
            if found := twins(self._model.classes, given):
                raise CautiousError(f"{about_twins(found)}; correct the label.")
        return self._names.get(label, str(label))

    def _numbered(self, row: Prediction, ticket: Ticket) -> SteeredPrediction:
        with _NUMBERING:
            self._count = number = self._count + 1
            if ticket.mark is not None:
                self._tickets[number] = ticket
            if len(self._tickets) > _WAITING:
                self._tickets.popitem(last=False)
        given = {name: getattr(row, name) for name in _FIELDS}
        return SteeredPrediction(**given, id=number, audited=ticket.audited)
