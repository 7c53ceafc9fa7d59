"""Randomness."""

from random import Random
from uuid import UUID

from phasegate.runtime.current import CURRENT

__all__ = ["Random", "seeded", "token_hex", "uniform", "uuid"]


def uniform(low: float, high: float) -> float:
    return CURRENT.get().random.uniform(low, high)


def token_hex(length: int) -> str:
    """`length` random bytes, as twice as many digits."""
    return CURRENT.get().random.randbytes(length).hex()


def uuid() -> str:
    return str(UUID(bytes=CURRENT.get().random.randbytes(16), version=4))


def seeded(seed: int | str) -> Random:
    """A generator of its own, whose draws depend on nothing but `seed`."""
    return Random(seed)
