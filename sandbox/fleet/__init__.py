"""Instances, Auto Scaling groups and load balancer health."""
