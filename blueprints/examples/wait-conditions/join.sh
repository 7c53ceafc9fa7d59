#!/bin/sh -e
printf '%s\n' "$LEADER_DATA" >/etc/leader.json
curl --fail --silent --max-time 10 "http://$LEADER/" >/dev/null
