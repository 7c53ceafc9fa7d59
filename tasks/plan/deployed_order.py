"""The order among deployed stacks, for a command that reads no template in S3 and no lookup."""

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.graph import Imports, Location
from phasegate.tasks.control.scheduler import Graph
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps


def deployed_order(steps: Steps) -> Graph:
    """The stacks still have their templates and values, even if the record is lost."""
    blueprint, cloud = steps.run.blueprint, steps.run.cloud
    specs = dict(blueprint.steps)
    if not (blueprint.unread_templates or any(any(one.unread()) for one in specs.values())):
        return {}
    templates: dict[str, Template] = {}

    def read(step: StepRun) -> None:
        if (
            step.name in specs
            and step.stack.name
            and (stack := step.stack.look())
            and stack.deployed
        ):
            live = {key: one for key, one in stack.parameters.items() if one != MASK}
            given = {"parameters": step.spec.parameters | live}
            specs[step.name] = step.spec.model_copy(update=given)
            templates[step.name] = step.stack.template(stack)

    each_step(steps, {}, read)  # The step's own plan refuses a stack that cannot be read.
    imports = Imports(specs, {name: templates[name] for name in specs if name in templates})
    return imports.as_located(
        blueprint.all_needs, Location(cloud.own_account, cloud.default_region)
    )
