"""The arguments that most commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint
    from phasegate.deployments.offers import Offer

DEFAULT_BLUEPRINT = Path("blueprint.yaml")

Blueprints = Annotated[Path, Parameter(help="Blueprint files, or their folders.")]
BlueprintPath = Annotated[Path, Parameter(help="The blueprint's file, or its folder.")]
InputPairs = Annotated[
    list[str] | None,
    Parameter(
        name=["--input", "-i"],
        help="An input, as name=value. Repeat it for more. It overrides --inputs.",
        negative=(),
        allow_leading_hyphen=True,
        json_list=False,
    ),
]
InputsFile = Annotated[
    Path | None,
    Parameter(
        name="--inputs",
        help="A file of inputs: YAML, JSON, name=value lines, or an AWS parameter file.",
    ),
]
Env = Annotated[
    str | None,
    Parameter(name="--env", help="Which of the blueprint's environments to work on."),
]
EnvOrAll = Annotated[
    str | None, Parameter(name="--env", help="Only this environment. The default is all of them.")
]
Only = Annotated[
    list[str] | None,
    Parameter(
        help="Just this step, with the others' live outputs. Repeat it for more.", negative=()
    ),
]
Prune = Annotated[
    bool,
    Parameter(help="Also delete the stacks that the blueprint no longer names.", negative=()),
]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.", negative=())]
AsJson = Annotated[
    bool, Parameter(name="--json", help="Print one JSON document on standard output.", negative=())
]
Flag = Annotated[bool, Parameter(negative=())]
AllowDataLoss = Annotated[
    list[str] | None,
    Parameter(
        help=(
            "Consent to replace or delete what holds data: step.Resource, a step, or all. "
            "With :conditional after it, only to a replacement that is not certain."
        ),
        negative=(),
    ),
]


def read_inputs(pairs: list[str] | None, inputs_file: Path | None) -> dict[str, object]:
    """What the caller supplied, unchecked."""
    # Imported here and below, so that --help does not wait for pydantic and Jinja.
    from phasegate.blueprints.language.inputs import read_inputs_file, read_pairs

    return (read_inputs_file(inputs_file) if inputs_file else {}) | read_pairs(pairs or [])


def read_blueprint(
    path: Path,
    pairs: list[str] | None,
    inputs_file: Path | None,
    env: str | None = None,
    *,
    partial: bool = False,
) -> "Blueprint":
    from phasegate.blueprints.language.loader import load

    return load(path, read_inputs(pairs, inputs_file), environment=env, partial=partial)


def read_offers(
    paths: tuple[Path, ...], pairs: InputPairs, inputs_file: InputsFile, env: str | None
) -> "list[Offer]":
    """With --env, no promotion is offered: it would reach the other environments."""
    from phasegate.deployments import offers
    from phasegate.deployments.promotion_offer import with_promotions

    found = offers.read_offers(paths or [DEFAULT_BLUEPRINT], read_inputs(pairs, inputs_file), env)
    return with_promotions(found) if env is None else found
