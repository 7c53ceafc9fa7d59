#!/bin/sh -e
dnf install -y redis6
