"""Chooses the series of a metrics page that are about the target, and counts nothing twice."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

_MODEL_LABELS = ("model_name", "model")
_RANK_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")
"""The processes that share one copy of a model all report the same requests."""
_GPU_PREFIXES = ("DCGM_", "nv_gpu_", "nv_energy_")


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float

    @property
    def gpu(self) -> str | None:
        """Which GPU the series is about, if any."""
        if not self.name.startswith(_GPU_PREFIXES):
            return None
        labels = self.labels
        host = labels.get("hostname") or labels.get("Hostname")
        return labels.get("UUID") or labels.get("gpu_uuid") or f"{host}/{labels.get('gpu')}"

    @property
    def mig_instance(self) -> str:
        return self.labels.get("GPU_I_ID", "")

    @property
    def model(self) -> str | None:
        return None if self.gpu else next(filter(None, map(self.labels.get, _MODEL_LABELS)), None)


class Selection:
    """`labels` has the allowed values of each label that the user chose by, as shell-style patterns."""

    def __init__(self, models: Collection[str] = (), labels: Mapping[str, Sequence[str]] | None = None) -> None:
        self._models, self._labels = models, labels or {}
        self.unmatched_labels = set(self._labels)
        """The chosen labels that no series has matched so far."""
        self.other_models: set[str] = set()
        """The models of a page that had several, none of them the target's."""
        self.chose_gpus = False

    def of(self, page: list[Series]) -> list[Series]:
        of_gpus, of_server = [each for each in page if each.gpu], [each for each in page if not each.gpu]
        # An exporter may name a GPU's pod on only some of its series.
        chosen = {(each.gpu, part) for each in self._by_label(of_gpus) for part in ("", each.mig_instance)}
        self.chose_gpus |= any(label in each.labels for each in of_gpus for label in self._labels)
        of_gpus = [each for each in of_gpus if (each.gpu, each.mig_instance) in chosen]
        return of_gpus + self._by_model(self._by_label(of_server))

    def _by_label(self, series: list[Series]) -> list[Series]:
        """A label that none of the series has is about another page, so it leaves them all in."""
        present = [label for label in self._labels if any(label in each.labels for each in series)]
        for label in present:
            patterns = self._labels[label]
            series = [each for each in series if any(fnmatchcase(each.labels.get(label, ""), p) for p in patterns)]
        if series:
            self.unmatched_labels.difference_update(present)
        return series

    def _by_model(self, series: list[Series]) -> list[Series]:
        models = set(filter(None, (each.model for each in series)))
        # A page with one model is the target's, even if the target is an alias or an adapter of that model.
        if len(models) < 2 or not self._models or any(label in self._labels for label in _MODEL_LABELS):
            return series
        if models.isdisjoint(self._models):
            self.other_models |= models
        return [each for each in series if each.model is None or each.model in self._models]


def without_repeats(gauge: list[Series]) -> list[Series]:
    """Leaves out the parts of a total that the page also has, and all but one rank of each copy of the model.

    A total is a series with an empty label, such as SGLang's `priority=""`, which its parts fill in.
    """
    totals = {(label, _identity(each, label)) for each in gauge for label, value in each.labels.items() if not value}
    by_copy: dict[tuple[tuple[str, str], ...], Series] = {}
    for each in sorted(gauge, key=lambda each: each.value):
        if not any(value and (label, _identity(each, label)) in totals for label, value in each.labels.items()):
            by_copy[_identity(each, *_RANK_LABELS)] = each
    return list(by_copy.values())


def _identity(series: Series, *ignored: str) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in series.labels.items() if item[0] not in ignored))
