"""The work behind `flows.boot_then_gate`: generations, latches, and what instances wait for."""
