"""The stacks that a blueprint, its environment and its inputs name, with their state and locks."""

from functools import cached_property

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.language.naming import ENVIRONMENT
from phasegate.blueprints.problems import InputError
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.environment_state import EnvironmentState, RehearsalState
from phasegate.tasks.state.history import History
from phasegate.tasks.state.identity import Claim
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.layout import Layout, journal_folder, promotions_key
from phasegate.tasks.state.lock import LockTable
from phasegate.tasks.state.records import Identity
from phasegate.tasks.state.stores import FolderStore, S3Store, Store, home


class Environment:
    def __init__(self, blueprint: Blueprint, options: Options, *, is_copy: bool = False) -> None:
        """`is_copy` is for the blueprint of a rehearsal's copy."""
        self.cloud = Cloud(options.endpoint, options.stop, options.connections)
        self._is_copy = is_copy
        steps = blueprint.steps
        self._aws = {name: self.cloud.at(one.region, one.role_arn) for name, one in steps.items()}
        self.blueprint = blueprint.located(self.cloud.own_account, self.cloud.default_region)
        self._check_account()
        # By step. Each is `account/region/name`.
        self.places = {
            name: f"{aws.account}/{aws.region}/{steps[name].stack}"
            for name, aws in self._aws.items()
            if steps[name].stack
        }
        # A new journal's place depends neither on the order of steps nor on the caller's region.
        self.base = base = min(
            (self._aws[name] for name in self.places or steps),
            key=lambda one: (one.account, one.region),
        )
        self.scope = f"{base.account}/{base.region}"
        store, endpoint = self._open_store(options, base), self.cloud.endpoint_name(base)
        self._layout, self.locks = Layout(store, endpoint), LockTable(store, endpoint)
        # A blueprint with no stack is locked and recorded under its own name.
        own_name = "-".join(filter(None, [blueprint.name, blueprint.environment]))
        self.stacks = list(self.places.values()) or [f"{self.scope}/({own_name})"]

    def _check_account(self) -> None:
        """A step with a role of its own may be in another account, as a copy may."""
        blueprint, accounts = self.blueprint, {aws.account for aws in self._aws.values()}
        expected, caller = blueprint.account, self.cloud.own_account
        uses_caller = not all(step.role_arn for step in blueprint.steps.values())
        if expected and uses_caller and caller != expected:
            found, remedy = f"these credentials are of {caller}", "Sign in to that account"
        elif expected and expected not in accounts and not self._is_copy:
            found, remedy = f"its roles are in {', '.join(sorted(accounts))}", "Correct the roles"
        else:
            return
        name = blueprint.environment
        raise InputError(
            blueprint.problem(
                *("environments", name, "account"),
                message=f"The environment {name} is in the account {expected}, and {found}.",
                remedy=f"Nothing was changed. {remedy}, or choose another environment with --env.",
            )
        )

    def _open_store(self, options: Options, base: Aws) -> Store:
        if options.store:
            return options.store
        if self.blueprint.state and not options.sandboxed:
            return S3Store(self.blueprint.state, self.cloud.at(base.region))
        return FolderStore(options.home or home())

    @cached_property
    def varying(self) -> frozenset[str]:
        """What tells the blueprint's environments apart: names of inputs, and ENVIRONMENT."""
        named = [ENVIRONMENT] if len(self.blueprint.environments) > 1 else []
        return frozenset(named).union(*(one.used for one in self.blueprint.naming.values()))

    def is_common(self, step: str) -> bool:
        """Whether the blueprint gives this step's stack to other environments too."""
        naming = self.blueprint.naming.get(step)
        return naming is not None and bool(self.varying - naming.used)

    @cached_property
    def identity(self) -> Identity:
        blueprint = self.blueprint
        steps = [blueprint.steps[name] for name in self.places or blueprint.steps]
        naming = sorted(self.varying & blueprint.inputs.keys())
        return Identity(
            blueprint=blueprint.name,
            name=blueprint.environment,
            inputs={name: as_text(blueprint.inputs[name]) for name in naming},
            account="" if all(step.role_arn for step in steps) else self.cloud.own_account,
            region="" if all(step.region for step in steps) else self.cloud.default_region or "",
        )

    @cached_property
    def state(self) -> EnvironmentState:
        """Read at its first use. A command that changes anything takes the lock before that."""
        blueprint, path = self.blueprint, self.blueprint.path.resolve()
        claim = Claim(
            identity=self.identity,
            inputs=blueprint.inputs,
            named=frozenset(self.stacks),
            named_by_default=frozenset(
                place
                for name, place in self.places.items()
                if blueprint.steps[name].stack == blueprint.default_stack(name)
            ),
            file=f"{path.parent.name}/{path.name}",
            path=digest(str(path))[:16],
            renamed_from=blueprint.renamed_from,
            declared=blueprint.environments,
            accounts=tuple(
                sorted({self.cloud.own_account, *(one.account for one in self._aws.values())})
            ),
        )
        kind = RehearsalState if self._is_copy else EnvironmentState
        return kind(self._layout, claim, journal_folder(self.scope, blueprint.name))

    def record_at(self, key: str) -> EnvironmentRecord | None:
        """An environment's record as it is now. `state` keeps the one that it first read."""
        return self._layout.environment(key)

    def promotions(self) -> History:
        """Read afresh. They are kept beside the journal of the first wave's first environment."""
        name = self.blueprint.name
        key = promotions_key(journal_folder(self.scope, name))
        blank = EnvironmentRecord(key=key, identity=Identity(blueprint=name))
        return History(self._layout, self.record_at(key) or blank)
