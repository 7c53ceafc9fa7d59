resource_time: PT0.1S
instances:
  Database: {boot: PT4S, configure: PT1.5S}
  WebGroup: {boot: PT2.5S, configure: PT1S, healthy_after: PT1S}
