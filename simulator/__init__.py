"""The real engine against the sandbox, in virtual time, under kills, faults and a judge."""
