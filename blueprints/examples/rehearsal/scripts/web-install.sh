#!/bin/sh
set -eu
dnf install -y nginx
