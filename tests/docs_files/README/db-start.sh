#!/bin/sh
true
