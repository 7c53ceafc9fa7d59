"""Where in its file each part of a blueprint stands."""

from dataclasses import dataclass, field
from typing import Any

from phasegate.blueprints.language.values import Late
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.syntax.documents import Document
from phasegate.blueprints.syntax.documents import Keys as Keys


def environments_of(wave: object) -> list[str]:
    """The names in one entry under `waves`, however wrongly the rest of it is written."""
    written = wave.get("environments") if isinstance(wave, dict) else None
    listed = written if isinstance(written, list) else [written]
    return [name for name in listed if isinstance(name, str)]


@dataclass
class BlueprintSource:
    """A blueprint's file, with what loading has learnt about its parts.

    Loading sets a faulty part aside and goes on, so that one mistake hides no other.
    """

    file: str
    document: Document
    set_aside: set[Keys] = field(default_factory=set)
    late: dict[Keys, Late] = field(default_factory=dict)
    _indexed: int = field(default=0, repr=False)
    _around_faults: set[Keys] = field(default_factory=set, repr=False)

    def problem(self, keys: Keys, message: str, remedy: str = "") -> Problem:
        return Problem(self.file, self.document.line(*keys), message, remedy)

    def mapping(self, *keys: str | int) -> dict[str, Any]:
        """What is written at a key path, unevaluated. Empty unless it is a mapping."""
        part = self.document.data
        for key in keys:
            part = part.get(key) if isinstance(part, dict) else None
        return part if isinstance(part, dict) else {}

    @property
    def waves(self) -> list[str]:
        """The environments that `waves` names, in order."""
        waves = self.mapping().get("waves")
        listed = waves if isinstance(waves, list) else []
        return list(dict.fromkeys(name for wave in listed for name in environments_of(wave)))

    def where_set(self, step: str, environment: str, *keys: str) -> Keys:
        """Where a step's setting comes from: the step, the environment's entry or `defaults`."""
        for place in (("steps", step), ("environments", environment)):
            if keys[-1] in self.mapping(*place, *keys[:-1]):
                return (*place, *keys)
        return ("defaults", *keys)

    def is_faulty(self, *keys: str | int) -> bool:
        """Whether this part, or one around or inside it, has been reported already."""
        if self._indexed != len(self.set_aside):  # It only ever grows.
            self._indexed = len(self.set_aside)
            self._around_faults = {one[:end] for one in self.set_aside for end in range(len(one))}
        is_within = any(keys[:end] in self.set_aside for end in range(len(keys) + 1))
        return is_within or keys in self._around_faults

    def sound_part(self, value: Any, keys: Keys = ()) -> Any:
        """A copy of the data without what was set aside."""
        if not isinstance(value, dict | list):
            return value
        kept = {
            key: self.sound_part(part, (*keys, key))
            for key, part in (value.items() if isinstance(value, dict) else enumerate(value))
            if (*keys, key) not in self.set_aside
        }
        return kept if isinstance(value, dict) else list(kept.values())

    def as_written(self, keys: Keys) -> Keys:
        """Turns a path in `sound_part` into one in the file.

        They differ where a list item was set aside, since the later items have moved up.
        """
        written: Keys = ()
        for key in keys:
            if isinstance(key, int):
                gone = [other[-1] for other in self.set_aside if other[:-1] == written]
                for index in sorted(one for one in gone if isinstance(one, int)):
                    if index <= key:
                        key += 1
            written = (*written, key)
        return written
