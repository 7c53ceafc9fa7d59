resource_time: 0.1
instances:
  default: {boot: 4, configure: 0.5}
