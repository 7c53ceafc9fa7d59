"""The work behind `flows.queue_policy_migration`: who owns each queue's policy, and SQS."""
