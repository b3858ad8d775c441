#!/bin/sh
# Installs the servers that the tests start. What cannot be installed is skipped, and pytest names those tests.
set -u
PATH="$PATH:/usr/sbin"

wanted=""
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || wanted="$wanted postgresql"
command -v mariadbd >/dev/null || wanted="$wanted mariadb-server-core"
command -v npm >/dev/null || wanted="$wanted npm"

if [ -n "$wanted" ]; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $wanted >/dev/null
    else
        echo "Not installed, and that takes root and apt:$wanted. Their tests will be skipped."
    fi
fi

if [ ! -x .tools/node_modules/.bin/dynalite ] && command -v npm >/dev/null; then
    mkdir -p .tools
    npm install --silent --no-package-lock --no-audit --no-fund --prefix .tools dynalite@4.0.0
fi
exit 0
