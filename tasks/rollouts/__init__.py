"""The work behind `flows.rolling_update`: reading, resizing and judging Auto Scaling groups."""
