"""Random histories of commands, edits and accidents, with which we test the engine.

`python -m phasegate.simulator.histories --help` says how to run, replay and shrink them.
"""
