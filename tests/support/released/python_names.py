"""Prints the public Python names of whichever phasegate runs it, as JSON."""

import dataclasses
import inspect
import json
import pkgutil
import sys

import httpx
import prefect

import phasegate.flows
import phasegate.sandbox


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    described = {"required": [one.name for one in parameters if one.default is one.empty]}
    for position, one in enumerate(parameters):
        described[one.name] = {"by name": one.kind is not one.POSITIONAL_ONLY}
        if one.kind is not one.KEYWORD_ONLY:
            described[one.name]["position"] = position
        if one.default is not one.empty:
            described[one.name]["default"] = repr(one.default)
    return described


def members(kind, names):
    found = {name: getattr(kind, name) for name in names if hasattr(kind, name)}
    return {name: signature(one) if callable(one) else {} for name, one in found.items()}


def describe(thing):
    if isinstance(thing, prefect.Flow):
        return {"flow": thing.name, "signature": signature(thing.fn)}
    if not isinstance(thing, type):
        return {"signature": signature(thing)}
    if issubclass(thing, Exception):
        return {"exception": True}
    if dataclasses.is_dataclass(thing):
        return {"fields": [one.name for one in dataclasses.fields(thing)]}
    if hasattr(thing, "model_fields"):
        return {"fields": list(thing.model_fields)}
    public = [name for name in dir(thing) if not name.startswith("_")]
    return {"signature": signature(thing), "members": members(thing, public)}


def sandbox_objects():
    with phasegate.sandbox.Sandbox() as box, httpx.Client(base_url=box.url, trust_env=False) as web:
        # The sandbox does not model tables, so this gives each of its routes an entry.
        body = "Resources: {Table: {Type: AWS::DynamoDB::Table}}"
        cloudformation = box.client("cloudformation")
        cloudformation.create_stack(StackName="app", TemplateBody=body)
        waiter = cloudformation.get_waiter("stack_create_complete")
        waiter.wait(StackName="app", WaiterConfig={"Delay": 0.05, "MaxAttempts": 2000})
        routes = ("/_sandbox/calls", "/_sandbox/timeline", "/_sandbox/stand-ins")
        return {
            "routes": {route: list(web.get(route).json()[0]) for route in routes},
            "attributes": [name for name in vars(box) if not name.startswith("_")],
            "environment": list(box.environment()),
            "hold": members(type(box.hold("Any")), ["wait", "release"]),
        }


def public(module):
    # A submodule that is named like a flow would take the flow's place once it is imported.
    for found in pkgutil.iter_modules(module.__path__):
        assert found.name not in module.__all__, f"The module {found.name} hides a public name."
    return {name: describe(getattr(module, name)) for name in module.__all__}


if __name__ == "__main__":
    names = {
        "phasegate.flows": public(phasegate.flows),
        "phasegate.sandbox": public(phasegate.sandbox),
        "a running sandbox": sandbox_objects(),
        "scenario schema": phasegate.sandbox.Scenario.model_json_schema(),
        "entry points": {path: describe(pkgutil.resolve_name(path)) for path in sys.argv[1:]},
    }
    print(json.dumps(names))
