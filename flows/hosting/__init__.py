"""Running the outlines inside Prefect: flow runs, approvals, artifacts and servers."""
