"""The judge of simulated runs, with a module for each invariant.

It knows what the user asked for, what the cloud holds and what was stored. It shares no code with
the engine, and takes what a command reports as a claim to be checked.
"""
