#!/bin/sh -e
dnf install -y nginx
