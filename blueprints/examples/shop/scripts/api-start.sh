#!/bin/sh -e
# This fails unless the database is up, and by now it is.
redis6-cli -h "$DB_HOST" incr starts >/srv/api/index.html
systemd-run --unit api python3 -m http.server 8080 --directory /srv/api
