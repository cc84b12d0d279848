#!/bin/sh
# report.sh hardware | partitions DISK: prints what is there as KEY=VALUE lines, and writes to no disk.
# agent/site/installer/report.ts reads them.
# shellcheck shell=dash disable=SC2154
# shellcheck source=installer/common.sh
. /installer/common.sh

# As LIMITS.imageTextBytes.
TEXT_BYTES=65536

# from KEY FILE...: the first line of the first file that has one.
from() {
  local key="$1" value=
  shift
  for file; do
    read -r value <"$file"
    [ -z "$value" ] || break
  done
  printf '%s=%s\n' "$key" "$value"
}

# signatures KEY DEVICE: the file system, volume or partition table on it.
signatures() {
  /usr/sbin/blkid -p -o export -s TYPE -s LABEL -s PTTYPE -s PART_ENTRY_TYPE -s PART_ENTRY_UUID "/dev/$2" |
    sed "s/^/$1./"
}

# drivers KEY DEVICE...: the modules that drive each device, and the controllers and buses above it.
drivers() {
  local key="$1" device
  shift
  for device; do
    device=$(realpath "$device") || continue
    while [ -n "$device" ]; do
      [ ! -e "$device/driver/module" ] || echo "$key.driver=$(basename "$(readlink "$device/driver/module")")"
      device=${device%/*}
    done
  done
}

report_disk() {
  local key="disk.$1" sys="/sys/block/$1"
  from "$key.sectors" "$sys/size"
  from "$key.sectorSize" "$sys/queue/logical_block_size"
  from "$key.rotational" "$sys/queue/rotational"
  from "$key.removable" "$sys/removable"
  from "$key.readOnly" "$sys/ro"
  from "$key.card" "$sys/device/type"
  from "$key.model" "$sys/device/model" "$sys/device/name"
  from "$key.wwn" "$sys/wwid" "$sys/device/wwid"
  from "$key.serial" "$sys/serial" "$sys/device/serial"
  # SATA and SAS disks have theirs in a page of SCSI's product data, after a header of four bytes.
  [ ! -e "$sys/device/vpd_pg80" ] || echo "$key.serial=$(tail -c +5 "$sys/device/vpd_pg80" | tr -cd ' -~')"
  echo "$key.bus=$(readlink "$sys")"
  # An NVMe disk that could have several paths belongs to a subsystem, which links to its controllers.
  drivers "$key" "$sys/device" "$sys"/device/nvme*/device
  stamp=$(stamp_of "$1") && echo "$key.stamp=$stamp"
  [ ! -e "/run/erased-$1" ] || from "$key.erased" "/run/erased-$1"
  signatures "$key" "$1"
  for partition in $(partitions_of "$1"); do signatures "$key.partition.$partition" "$partition"; done
}

report_nics() {
  for device in /sys/class/net/*/device; do
    device=${device%/device}
    from "nic.${device##*/}.mac" "$device/address"
    drivers "nic.${device##*/}" "$device/device"
  done
}

report_hardware() {
  from boot /proc/sys/kernel/random/boot_id
  [ ! -d /sys/firmware/efi ] || echo efi=1
  from vendor /sys/class/dmi/id/sys_vendor
  from product /sys/class/dmi/id/product_name /proc/device-tree/model
  from serial /sys/class/dmi/id/product_serial /proc/device-tree/serial-number
  from uuid /sys/class/dmi/id/product_uuid
  sed -n '/^model name/{s/.*: /processor=/p;q}' /proc/cpuinfo
  echo "cores=$(nproc)"
  sed -n 's/^MemTotal: *\([0-9]*\).*/memoryKiB=\1/p' /proc/meminfo
  report_nics
  # A stick that is left in is no part of the box.
  for disk in $(all_disks); do is_stick "$disk" || report_disk "$disk"; done
}

# All the ways in which a system can name a partition.
names_of() {
  /usr/sbin/blkid -p -o export -s UUID -s LABEL -s PART_ENTRY_UUID -s PART_ENTRY_NAME "/dev/$1" | grep -v ^DEVNAME=
}

# Those of the files that the agent asks about that are in /target. /run/wanted has patterns, and "text:" before
# those whose content it wants.
report_files() {
  while read -r pattern; do
    for file in /target${pattern#text:}; do
      [ -e "$file" ] || [ -L "$file" ] || continue
      if [ "$pattern" = "${pattern#text:}" ]; then
        echo "$1.has=${file#/target}"
        case $file in /target/EFI/*) sbat_of "$file" | sed "s/^/$1.sbat=/" ;; esac
      elif [ -f "$file" ] && [ "$(realpath "$file")" = "$file" ] && [ "$(stat -c %s "$file")" -le $TEXT_BYTES ]; then
        echo "$1.text=$(gzip <"$file" | base64 -w 0) ${file#/target}"
      fi
    done
  done </run/wanted
}

report_partitions() {
  [ ! -d /sys/firmware/efi ] || echo efi=1
  from sectors "/sys/block/$1/size"
  report_nics
  cat /run/uplink
  cat /run/sbat /etc/sbat | sed 's/^/sbat=/'
  for device in /sys/block/*/device; do
    device=$(basename "${device%/device}")
    [ "$device" = "$main" ] || for other in "$device" $(partitions_of "$device"); do names_of "$other"; done
  done >/run/elsewhere
  for partition in $(partitions_of "$1"); do
    from "partition.$partition.number" "/sys/class/block/$partition/partition"
    /usr/sbin/blkid -p -o export "/dev/$partition" >/run/signatures
    sed "s/^/partition.$partition./" /run/signatures
    awk -F= -v key="partition.$partition.shared" 'FILENAME == ARGV[1] { seen[$0] = 1; next } $0 in seen { print key "=" $1 }' \
      /run/elsewhere /run/signatures
    type=$(sed -n 's/^TYPE=//p' /run/signatures)
    case $type in
      ext[34]) options=ro,norecovery ;;
      xfs) options=ro,norecovery,nouuid ;;
      ext2 | vfat) options=ro ;;
      *) continue ;;
    esac
    mount -t "$type" -o "$options" "/dev/$partition" /target || continue
    report_files "partition.$partition"
    umount /target
  done
  echo "clock=$(date +%s)"
}

echo protocol=1
case $1 in
  hardware) report_hardware ;;
  partitions) report_partitions "$2" ;;
esac
echo end=1
