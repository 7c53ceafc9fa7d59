#!/bin/sh -e
dnf install -y python3 redis6
mkdir -p /srv/api
