"""Groups in nested stacks, which are named like `Nested.Group`.

phasegate rolls and watches these like any other. But it cannot edit a nested template, so the
group gets its sizes and its UpdatePolicy as they are written, forward and back. Where that would
cost capacity, the update is refused or warned of.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.nesting import view_inside
from phasegate.blueprints.cfn.template import GET_STACK_OUTPUT
from phasegate.blueprints.cfn.types import GROUP, TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.rollouts.capacity import size_after
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_edits import read_written
from phasegate.tasks.rollouts.relaunch import may_move, may_relaunch
from phasegate.tasks.rollouts.routes import Passage, size_asked_for
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import default_of, deployed_values
from phasegate.tasks.stacks.nested_templates import nested_template


class UnreadTemplate(Stopped):
    """Without it, nobody can say who rolls the group."""


def own_name(path: str) -> str:
    """A resource's logical id in the stack that holds it."""
    return path.rpartition(".")[2]


def holder_view(step: StepRun, view: TemplateView, path: str) -> TemplateView | None:
    """The template that holds a resource, as the step's `view` nests it. None if there is none."""
    for name in path.split(".")[:-1]:
        view = view.expanded
        if name not in view.of_type(*TEMPLATE_PROPERTIES):
            return None
        if (child := nested_template(step, view, name)) is None:
            raise UnreadTemplate(
                f"The template of the nested stack {name} cannot be read, so {path} cannot be "
                "rolled. Give it a plain address in S3, and allow s3:GetObject on that."
            )
        view = view_inside(view, name, child)
    return view.expanded


@dataclass(frozen=True)
class NestedGroup:
    """A live one, between the template that its stack has and the one that it is to get."""

    name: str
    deployed: TemplateView
    wanted: TemplateView

    @classmethod
    def find(cls, step: StepRun, view: TemplateView, path: str) -> "NestedGroup | None":
        wanted, holder = holder_view(step, view, path), step.stack.resource(path.rpartition(".")[0])
        if not (
            wanted and own_name(path) in wanted.of_type(GROUP) and holder and holder.physical_id
        ):
            return None
        if (stack := step.stack.reader.describe(holder.physical_id)) is None:
            return None
        template = step.stack.reader.template(stack)
        deployed = TemplateView(template, deployed_values(template, stack), wanted.place).expanded
        return cls(own_name(path), deployed, wanted)

    @property
    def _moving(self) -> set[str]:
        """The parameters whose values change, or may."""
        template, values = self.wanted.template, self.wanted.values
        given = {name: values.get(name, default_of(template, name)) for name in template.parameters}
        return {
            GET_STACK_OUTPUT,
            *(
                key
                for key, one in given.items()
                if one is UNKNOWN or one != self.deployed.values.get(key)
            ),
        }

    @property
    def may_relaunch(self) -> bool:
        return may_relaunch(self.deployed.template, self.wanted.template, self._moving, self.name)

    def passage(self, live: Group, step: StepRun, path: str) -> Passage:
        name, old, new = self.name, self.deployed, self.wanted
        deployed, wanted = read_written(old, name), read_written(new, name)
        physical_name = name, "Properties", "AutoScalingGroupName"
        return Passage(
            deployed,
            wanted,
            live,
            step.spec.rollout.get(path),
            moves=may_move(old.template, new.template, self._moving, name, wanted.sent.policy),
            is_renamed=old.value_at(*physical_name) != new.value_at(*physical_name),
            deployed_signals=deployed.sent.waits_for_signals,
            wanted_signals=wanted.sent.waits_for_signals,
            is_editable=False,
        )


def unasked_shrinking(path: str, passage: Passage) -> Iterator[str]:
    """What phasegate prevents by an edit, in a group of the step's own template."""
    if passage.size < min(size_asked_for(passage), passage.live.desired):
        yield (
            f"{path} runs {passage.live.desired} instances, and the update would take it to the "
            f"{passage.size} of its nested template, which phasegate cannot edit. There, leave "
            "DesiredCapacity out, and give it a large enough MaxSize."
        )


def shrinking_by_unknown_size(path: str, passage: Passage) -> Iterator[str]:
    """A size that only CloudFormation knows, such as a sibling's output, is taken as unedited."""
    before, sent, live = passage.deployed.sent, passage.wanted.sent, passage.live.desired
    if sent.ignores_unmodified_sizes and not passage.is_replaced:
        return
    had = {"DesiredCapacity": before.desired, "MaxSize": before.maximum}
    for key in sorted(sent.unknown_sizes & had.keys()):
        is_never_known = key == "DesiredCapacity" and key in before.unknown_sizes
        if is_never_known or ((size := had[key]) is not None and size < live):
            yield (
                f"{path} runs {live} instances, and the update may take it to a smaller {key}, "
                "which phasegate can neither work out beforehand nor edit. In its nested template, "
                "leave DesiredCapacity out, and give it a large enough MaxSize."
            )


def shrinking_by_rollback(path: str, back: Passage) -> Iterator[str]:
    if back.size < back.live.desired:
        yield (
            f"This takes {path} from {back.live.desired} instances to the {back.size} of its "
            "earlier nested template, and Auto Scaling chooses which of them go."
        )


def cautions_on_the_way_back(path: str, passage: Passage) -> Iterator[str]:
    earlier, size = passage.deployed.sent, passage.size
    if (restored := size_after(earlier, size)) < size:
        yield (
            f"Going back would take {path} from {size} instances to the {restored} of its earlier "
            "nested template, and Auto Scaling would choose which of them go."
        )
    if passage.moves and earlier.policy and not passage.lowest(earlier, size):
        yield (
            f"Going back would roll {path} under the UpdatePolicy of its earlier nested template, "
            "which may leave no instance serving. Deploy a safer policy first, with no new version."
        )
