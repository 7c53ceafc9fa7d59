resource_time: PT0.1S
