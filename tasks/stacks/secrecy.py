"""Finding the secrets in a stack's own parameters and outputs, so that they are masked.

The run knows only today's secrets. A stack may hold an earlier one, from before a rotation or from
a step that has gone. So which of its values are secret is recorded by name.
"""

import re

from phasegate.tasks.run.secret_flow import secrecy_of
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.records import Secrecy

_URL_WITH_PASSWORD = re.compile(r"://[^\s:/@]*:[^\s/@]+@")


def secrecy_to_be(step: StepRun, desired: Desired) -> Secrecy:
    kept = step.journal.stack.secrecy.parameters
    secret = [
        name
        for name, value in desired.parameters.items()
        if (name in kept if value is None else step.secrets.found_in(value))
    ]
    return secrecy_of(desired.template, secret)


def hide_secrets(step: StepRun, stack: Stack) -> Secrecy:
    """Have the stack's secret values masked wherever they turn up. Returns their names."""
    stored = step.journal.stack
    secrecy = stored.present_secrecy
    has_record = bool(stored.applied and stored.applied.spec)
    if not has_record:
        secrecy |= Secrecy(parameters=_likely_secrets(step, stack))
    # Someone else may have deployed another template since.
    is_as_recorded = has_record and stored.left_at == stack.revision
    may_reveal = secrecy.parameters or MASK in stack.parameters.values()
    if stack.outputs and may_reveal and not is_as_recorded:
        secrecy |= secrecy_of(step.stack.template(stack), secrecy.parameters)
    for names, values in ((secrecy.parameters, stack.parameters), (secrecy.outputs, stack.outputs)):
        for value in (values[name] for name in names if name in values):
            # Where the one secret in a value is known, the rest of it can be shown.
            is_known = len(secrecy.parameters) == 1 and step.secrets.found_in(value)
            if value != MASK and not is_known:
                step.secrets.hide(value)
    return secrecy


def _likely_secrets(step: StepRun, stack: Stack) -> list[str]:
    """With no record, the blueprint tells. A value whose source has gone is judged by its form."""
    urls = [name for name, value in stack.parameters.items() if _URL_WITH_PASSWORD.search(value)]
    return [*step.given_secrets, *urls]
