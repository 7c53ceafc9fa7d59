"""A blueprint's waves as they are offered to callers: one deployment for all the environments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from phasegate.blueprints.language.release import Release, release_of
from phasegate.deployments.offers import Offer, fixed_inputs, read_offer


@dataclass(frozen=True)
class PromotionOffer(Offer):
    """Its `environment` is the first of the waves."""

    @property
    def name(self) -> str:
        return self.blueprint_name

    @property
    def commands(self) -> tuple[str, ...]:
        return ("promote",)

    @property
    def preset(self) -> list[str]:
        """A caller's input goes to every environment, so none of them may set it."""
        entries = (self.source.mapping("environments", one, "inputs") for one in self.source.waves)
        return list(dict.fromkeys(name for entry in entries for name in entry))


def _for_waves(offer: Offer) -> PromotionOffer:
    first = offer.source.waves[0]
    return PromotionOffer(offer.path, offer.source, offer.declared, offer.fixed, first)


def with_promotions(offers: Sequence[Offer]) -> list[Offer]:
    """The offers, and after those of a blueprint with waves, the one that promotes it."""
    extended: list[Offer] = []
    for _, group in groupby(offers, key=lambda offer: offer.path):
        extended += (own := list(group))
        if own[0].source.waves:
            extended.append(_for_waves(own[0]))
    return extended


def promoted_release(
    path: Path, labels: Mapping[str, object], given: Mapping[str, object]
) -> Release:
    """What a run of the deployment with these labels promotes, from the files as they are now.

    Each environment checks the inputs as its own deployment would.
    """
    fixed = fixed_inputs(labels)
    return release_of(
        path,
        list({**fixed, **given}),
        lambda name: read_offer(path, fixed, name or None).blueprint_for("deploy", given),
    )
