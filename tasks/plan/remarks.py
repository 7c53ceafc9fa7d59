"""What a plan says in words. Code goes by a remark's kind and code, and never by its text.

The codes are in `plan --json`, so one is never renamed. docs/plans.md says what each means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

# A phase is work beside the stack's own change. A refusal is a reason why the run will not start.
Kind = Literal["phase", "note", "warning", "irreversible", "refusal"]
Code = Literal[
    # The run, and a stack as a whole.
    "error", "locked", "resumes", "made-up", "out-of-reach", "repair", "busy", "estimated",
    "failed-create", "rollback-disabled", "omitted-parameter", "service-role", "unseen-nested",
    "lookup", "packaged", "private-files", "retyped", "upstream-missing", "misplaced-rename",
    # Actions.
    "action", "action-done", "action-interrupted", "action-in-doubt", "no-undo", "no-program",
    # Data, and deleting stacks.
    "consent", "data-at-risk", "holds-data", "protected", "protection-unknown", "shared",
    "dropped", "depended-on", "pruned",
    # Values that pass between stacks, and names.
    "missing-value", "unordered-read", "export-in-use", "export-kept", "name-taken",
    # Going back.
    "rolls-back", "read-afresh", "secret-kept", "not-ascii", "gone", "other-stack", "overtaken",
    "upstream-gone", "new-addresses", "old-addresses", "no-way-back", "failed-resource", "stuck",
    "skipped-resource",
    # Boot, then gate.
    "boot", "boot-obstacle", "boot-delay", "boot-edition", "boot-update", "boot-capacity",
    "serial-boot", "offline-init", "releases-kept", "relaunch", "outdated-instance",
    "grace-period", "pause-time", "unreadable-secret",
    # Rolling updates.
    "roll", "ways-back", "roll-checks", "roll-peak", "roll-caution", "cannot-roll", "not-rolled",
    "hasty-roll", "unfinished-roll", "capacity-drop", "not-serving", "group-size",
    "group-preparation", "group-replaced", "group-empty", "launch-source", "scheduled-action",
    "scales-in-roll", "group-short", "protected-instances", "standby-instances", "kept-instance",
    # Queue policies.
    "policy-before-after", "policy-phase", "policy-repair", "policy-drift", "policy-owners",
    "policy-outside-owner", "policy-move", "policy-inline", "policy-strategy", "policy-risk",
    "policy-hidden", "policy-unread",
    # Promotions.
    "release", "wave", "wave-approval", "has-release",
    # Rehearsals.
    "rehearsal", "leftover", "breach", "looks-outside", "stack-exists", "approval-skipped",
]  # fmt: skip


@dataclass(frozen=True)
class Remark:
    kind: Kind
    code: Code
    text: str
    # The resources, exports or names that it is about, where the plan knows them.
    subjects: tuple[str, ...] = ()


@dataclass
class Remarks:
    """What a plan and each of its steps have in common."""

    remarks: list[Remark] = field(default_factory=list, kw_only=True)

    def add(self, kind: Kind, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        self.remarks += [Remark(kind, code, text, tuple(about)) for text in texts]

    def add_phase(self, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        self.add("phase", code, *texts, about=about)

    def note(self, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        self.add("note", code, *texts, about=about)

    def warn(self, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        self.add("warning", code, *texts, about=about)

    def limit_rollback(self, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        """Say what a rollback could not put back."""
        self.add("irreversible", code, *texts, about=about)

    def refuse(self, code: Code, *texts: str, about: Sequence[str] = ()) -> None:
        self.add("refusal", code, *texts, about=about)

    def has(self, kind: Kind, code: Code | None = None) -> bool:
        return any(one.kind == kind and code in (None, one.code) for one in self.remarks)

    def texts(self, kind: Kind) -> Sequence[str]:
        return [one.text for one in self.remarks if one.kind == kind]

    @property
    def phases(self) -> Sequence[str]:
        return self.texts("phase")

    @property
    def notes(self) -> Sequence[str]:
        return self.texts("note")

    @property
    def warnings(self) -> Sequence[str]:
        return self.texts("warning")

    @property
    def irreversible(self) -> Sequence[str]:
        return self.texts("irreversible")

    @property
    def refusals(self) -> Sequence[str]:
        return self.texts("refusal")
