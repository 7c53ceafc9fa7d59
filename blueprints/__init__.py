"""The blueprint language. It imports neither boto3 nor Prefect."""
