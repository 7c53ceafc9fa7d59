resource_time: PT0.1S
instances:
  default: {boot: PT1S, configure: PT0.2S, healthy_after: PT0.5S, drain: PT0.3S}
  ami-0bad0000000000000: {fail: configure}
