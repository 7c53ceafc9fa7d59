# With this seed, the old policy's clear lands after the new policy's write.
seed: 1
resource_time: PT0.3S
