#!/bin/sh
# Compile the model for this machine. A tool that exports an FMU usually does that itself.
set -e
cd "$(dirname "$0")/tank.fmu"
mkdir -p "binaries/$(uname -m)-linux"
cc -shared -fPIC -O2 sources/tank.c -o "binaries/$(uname -m)-linux/tank.so" -lm
