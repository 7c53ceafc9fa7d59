# Seconds here stand for minutes on AWS.
resource_time: 0.1
instances:
  default: {boot: 7, configure: 0.7, healthy_after: 0.5}
