#!/bin/sh
set -eu
# The security group admits only this network.
printf "bind 0.0.0.0\nprotected-mode no\n" >>/etc/redis6/redis6.conf
systemctl enable --now redis6
