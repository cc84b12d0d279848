#!/bin/sh
# Installs Debian packages for their programs alone. Debian would also start and enable their services.
set -eu
export DEBIAN_FRONTEND=noninteractive

policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  trap 'exit 130' HUP INT TERM
  printf '#!/bin/sh\nexit 101\n' >$policy
  chmod +x $policy
fi

installed() { dpkg-query --show --showformat '${db:Status-Status} ${binary:Package}\n' | sed -n 's/^installed //p'; }
before=$(installed)

apt-get -qq update
apt-get -qq install --no-install-recommends --no-remove "$@"

command -v systemctl >/dev/null || exit 0
for package in $(installed | grep -vxF "$before"); do
  for unit in $(dpkg --listfiles "$package" | sed -nE 's,.*/(systemd/system|etc/init\.d)/([^/@]+)$,\2,p'); do
    # Some units have no [Install] section, and so nothing to disable.
    systemctl disable "$unit" >/dev/null 2>&1 || true
  done
done
