"""The names under which things are found in Prefect."""

# Labels of a deployment. A run reads them there, since callers can set a flow run's own.
BLUEPRINT = "phasegate.blueprint"
FIXED_INPUTS = "phasegate.fixed-inputs"
# These three are only on the deployments of a blueprint that has `environments`.
ENVIRONMENT = "phasegate.environment"
# The names of the inputs that the environment's entry sets.
ENVIRONMENT_INPUTS = "phasegate.environment-inputs"
# Whether it is the one that a trigger means if it names no environment.
IS_DEFAULT = "phasegate.is-default"

# Labels of a flow run.
LAST_SEEN = "phasegate.last-seen"
RESULT = "phasegate.result"
RUN = "phasegate.run"

HEARTBEAT = "phasegate.heartbeat"
# How long a run may go without one before it counts as dead.
SILENCE_SECONDS = 90


def flow_name(command: str) -> str:
    """Undoing a promotion is a run of the same flow."""
    return f"phasegate-{command.removesuffix('-undo')}"


def in_environment(blueprint: str, environment: str) -> str:
    return f"{blueprint}-{environment}" if environment else blueprint


def deployment_name(command: str, blueprint: str) -> str:
    return f"{flow_name(command)}/{blueprint}"
