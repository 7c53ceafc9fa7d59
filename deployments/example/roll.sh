#!/bin/sh
# Asks for a rollout with nothing but curl and jq, and prints the flow run.
# Usage: roll.sh IMAGE KEY. The same KEY never starts a second run.
set -eu
: "${PREFECT_API_URL:?Set it to the address that phasegate serve printed}"

call() {
    if [ -n "${PREFECT_API_AUTH_STRING:-}" ]; then
        set -- --user "$PREFECT_API_AUTH_STRING" "$@"
    fi
    # A server on SQLite answers 503 when it is busy. The key makes a retry safe.
    curl --silent --show-error --fail --retry 8 "$@"
}

request=$(jq -n --arg image "$1" --arg key "storefront:$2" \
    '{parameters: {inputs: {image: $image}}, idempotency_key: $key}')
deployment=$(call "$PREFECT_API_URL/deployments/name/phasegate-deploy/storefront")
run=$(call --header "Content-Type: application/json" --data "$request" \
    "$PREFECT_API_URL/deployments/$(printf %s "$deployment" | jq -r .id)/create_flow_run")
printf %s "$run" | jq '{id, name, inputs: .parameters.inputs}'
