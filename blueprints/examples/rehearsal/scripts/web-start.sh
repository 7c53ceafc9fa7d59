#!/bin/sh
set -eu
echo "Bookings are kept at $DB_HOST." >/usr/share/nginx/html/index.html
systemctl enable --now nginx
