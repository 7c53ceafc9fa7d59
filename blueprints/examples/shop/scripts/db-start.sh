#!/bin/sh -e
printf 'bind 0.0.0.0\nprotected-mode no\n' >>/etc/redis6/redis6.conf
systemctl enable --now redis6
