#!/bin/sh
# Installs pinned packages with their bytecode, and drops what only a compiler or a test run would read.
set -eu
if [ -f /run/secrets/ca ]; then
    export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca
fi
pip install --quiet --no-cache-dir --no-deps --compile --disable-pip-version-check "$@"
cd /opt/headrace/lib/python3*/site-packages
rm -rf tensorflow/include pyarrow/include pyarrow/src pyarrow/tests pyarrow/*flight* numpy/*/tests
rm -rf pandas/tests scipy/*/tests sklearn/tests sklearn/*/tests
