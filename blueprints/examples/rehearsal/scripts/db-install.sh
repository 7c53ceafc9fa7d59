#!/bin/sh
set -eu
dnf install -y redis6
