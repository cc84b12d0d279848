#!/bin/sh
# The installer's first process: loads drivers, joins the network, and then reports and obeys until it is restarted.
# shellcheck shell=dash
/bin/busybox --install -s /bin
/bin/mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
export PATH=/bin LC_ALL=C
# shellcheck source=installer/common.sh
. /installer/common.sh

read -r arguments </proc/cmdline
for argument in $arguments; do
  case $argument in
    pxelet.url=*) url=${argument#*=} ;;
    pxelet.mac=*) mac=${argument#*=} ;;
  esac
done

# A driver may bring further devices to light, so this goes on until a round finds none.
load_drivers() {
  touch /run/devices
  while cat /sys/bus/*/devices/*/modalias 2>/dev/null | sort -u | grep -vxFf /run/devices >/run/new; do
    cat /run/new >>/run/devices
    tr '\n' '\0' </run/new | xargs -0 modprobe -qa
  done
}

# The NIC that asked to boot.
find_nic() {
  nic=$(grep -lx "$mac" /sys/class/net/*/address | cut -d/ -f5 | head -n 1)
  [ -n "$nic" ]
}

# A disk that is slow to appear must not leave another looking like the only one.
settle_disks() {
  local before=none
  while [ "$before" != "$(cat /proc/partitions)" ]; do
    before=$(cat /proc/partitions)
    sleep 2
    load_drivers
  done
}

say 'the installer has started'
echo none >/run/devices
modprobe -qa sd_mod mmc_block efivarfs
[ ! -d /sys/firmware/efi ] || mount -t efivarfs efivarfs /sys/firmware/efi/efivars
until load_drivers && find_nic; do
  say "no driver has found the NIC $mac"
  sleep 1
done
ip link set "$nic" up
udhcpc -f -i "$nic" -s /installer/dhcp.sh -T 2 -A 2 >/dev/null 2>&1 &
settle_disks
until [ -e /run/address ]; do
  say "waiting for an address on $nic"
  sleep 1
done

while :; do
  rm -f /run/job
  sh /installer/report.sh hardware >/run/report 2>/dev/null
  if fetch "$url/hardware" /run/steps --post-file /run/report; then
    sh /installer/steps.sh /run/steps 2>/run/log && continue
    { cat /run/doing && tail -n 20 /run/log; } >/run/report
    say "failed while $(cat /run/doing): $(tail -n 1 /run/log)"
    umount -l /target 2>/dev/null
    [ ! -e /run/job ] || fetch "$(cat /run/job)/failed" /dev/null --post-file /run/report
  fi
  sleep 5
done
