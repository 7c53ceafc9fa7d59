"""What decides where a step's stack is, and so what tells one environment from another."""

from dataclasses import dataclass

# Stands among the names of inputs for the environment's own name.
ENVIRONMENT = "environment.name"


@dataclass(frozen=True)
class Naming:
    """Each set holds the names of inputs, and perhaps ENVIRONMENT."""

    # What the stack's name is made from.
    in_name: frozenset[str] = frozenset()
    # What its region and its role come from.
    in_place: frozenset[str] = frozenset()
    # The stack's name in any environment, with `*` for each part that varies.
    pattern: str = ""

    @property
    def used(self) -> frozenset[str]:
        return self.in_name | self.in_place
