"""Prefect tasks, and the work behind them.

The modules here hold the tasks that `flows` calls, and they alone import Prefect. The packages
hold the work, one for each subject. A command that only reads imports none of the tasks.
"""
