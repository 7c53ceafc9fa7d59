"""phasegate as a service: Prefect deployments, their triggers and their schedules."""

from phasegate.flows.hosting.settings import keep_embedded_server_private

# Before any module here imports Prefect, which reads its settings then.
keep_embedded_server_private()
