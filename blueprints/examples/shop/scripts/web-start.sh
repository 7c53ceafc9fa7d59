#!/bin/sh -e
echo "location / { proxy_pass http://$API_HOST:8080; }" >/etc/nginx/default.d/api.conf
systemctl enable --now nginx
