#!/bin/sh
# The installer's first process: loads drivers, joins the network, and then reports and obeys until it is restarted.
# shellcheck shell=dash
/bin/busybox --install -s /bin
/bin/mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
export PATH=/bin LC_ALL=C
! grep -qw pxelet.stick /proc/cmdline || mkdir /run/stick
# shellcheck source=installer/common.sh
. /installer/common.sh
# shellcheck source=installer/slots.sh
. /installer/slots.sh
# shellcheck source=installer/network.sh
. /installer/network.sh

read -r arguments </proc/cmdline
for argument in $arguments; do
  case $argument in
    pxelet.url=*) url=${argument#*=} ;;
    pxelet.key=*) key=${argument#*=} ;;
    pxelet.undo=*) undo=${argument#*=} ;;
    pxelet.mac=*) mac=${argument#*=} ;;
    pxelet.vlan=*) vlan=${argument#*=} ;;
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

# A disk that is slow to appear must not leave another looking like the only one.
settle_devices() {
  local before=none
  while [ "$before" != "$(cat /proc/partitions)" ]; do
    [ "$before" = none ] || say 'waiting for the list of disks to settle'
    before=$(cat /proc/partitions)
    sleep 2
    load_drivers
  done
}

# An AB disk's own GRUB starts the installer after a trial that was not committed. This needs no network.
undo_trial() {
  reboot -f -d 600 &
  while :; do
    load_drivers
    for main in /sys/block/*/device; do
      main=$(basename "${main%/device}")
      [ "$(state id 2>/dev/null)" = "$undo" ] || continue
      (set -e && undo_switch)
      say 'the previous system starts next'
      reboot -f
    done
    sleep 0.5
  done
}

echo none >/run/devices
modprobe -qa sd_mod mmc_block efivarfs
[ -z "$undo" ] || undo_trial
[ ! -d /run/stick ] || tell 'Starting from the USB stick. Please wait.'
say 'the installer has started'
[ ! -d /sys/firmware/efi ] || mount -t efivarfs efivarfs /sys/firmware/efi/efivars
load_drivers
# Its link comes up while the disks do.
for nic in $(booted_nic); do ip link set "$nic" up; done
settle_devices
[ ! -d /run/stick ] || start_from_stick
agent=${url#*//}
folder=${agent#*/} agent=${agent%%/*}
[ -d /run/stick ] || join_network
trust "$agent" "$key"

while :; do
  rm -f /run/job
  echo starting >/run/doing
  sh /installer/report.sh hardware >/run/report 2>/dev/null
  if ! fetch "$folder/hardware" /run/steps --post-file /run/report 2>/run/log; then
    say "the agent has refused the hardware report: $(cat /run/log)"
  elif [ ! -s /run/steps ]; then
    say 'the agent has sent no steps, so the installer asks again'
  else
    sh /installer/steps.sh /run/steps 2>/run/log && continue
    { cat /run/doing && tail -n 20 /run/log; } >/run/report
    say "failed while $(cat /run/doing): $(tail -n 1 /run/log)"
    umount -l /target 2>/dev/null
    detach_spare
    [ ! -e /run/job ] || fetch "$(cat /run/job)/failed" /dev/null --post-file /run/report
  fi
  sleep 5
done
