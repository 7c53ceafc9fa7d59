"""Instances, groups and load-balancer health."""
