#!/bin/sh
# steps.sh FILE: carries out the agent's answer, in the installer or the node service, and stops at the first step that fails.
# A line is a step's name and its arguments, with tabs between them. No text in it is ever run as a command.
# agent/site/installer/ writes them.
# shellcheck shell=dash disable=SC3040
set -e -o pipefail
# shellcheck source=installer/common.sh
. /installer/common.sh
# shellcheck source=installer/slots.sh
. /installer/slots.sh
if [ -n "$node" ]; then
  # shellcheck source=installer/node-common.sh
  . /installer/node-common.sh
  # shellcheck source=installer/node-steps.sh
  . /installer/node-steps.sh
fi

# Runs an applet within the installed system, where its absolute links lead to its own files.
inside() { chroot /target /run/busybox "$@"; }

# Makes room for a file of the installed system, and gives its path from here.
place() {
  inside mkdir -p "${1%/*}/" && inside rm -f "$1" && echo "/target$(inside realpath "${1%/*}/")/${1##*/}"
}

# FAT has no modes.
set_mode() { [ "$(stat -f -c %T "$2")" = msdos ] || chmod "$1" "$2"; }

# The running system may have an XFS with the same UUID.
mount_volume() { if [ "$2" = xfs ]; then mount -t xfs -o nouuid "/dev/$1" "$3"; else mount -t "$2" "/dev/$1" "$3"; fi; }

step_fail() { fail "$1"; }

step_wait() {
  say "$1"
  sleep 3
}

step_restart() {
  say "$1"
  sync
  reboot -f
}

step_power_off() {
  say "$1"
  poweroff -f
}

# job PATH [DISK]: where to report to, and the one disk that the steps after it work on. A node knows its own.
step_job() {
  job=$1 disk=${2:-$main}
  export main="$disk"
  echo "$job" >/run/job
  [ -b "/dev/$disk" ] || fail "there is no disk $disk"
}

step_progress() {
  printf '%s\n' "$1" >/run/doing
  say "$1"
  fetch "$job/progress" /dev/null --post-file /run/doing
}

step_stamp() {
  printf '%s\n' "$1" | dd "of=/dev/$disk" bs=4096 seek=$STAMP_BLOCK iflag=fullblock conv=sync,fsync status=none
}

step_wipe() {
  for device in $(partitions_of "$disk") "$disk"; do /usr/sbin/wipefs -qaf "/dev/$device"; done
  # All but the stamp, if the disk can.
  blkdiscard -o 1048576 "/dev/$disk" 2>/dev/null || true
}

# erase DISK: makes all of it read as zeros, and checks that. The next report says how that went.
step_erase() {
  local bytes method=zeros
  say "erasing /dev/$1"
  bytes=$(blockdev --getsize64 "/dev/$1")
  if blkdiscard -s "/dev/$1"; then method=secure-discard; elif blkdiscard "/dev/$1"; then method=discard; fi 2>/dev/null
  /usr/bin/fallocate --zero-range -l "$bytes" "/dev/$1" && sync "/dev/$1" &&
    dd "if=/dev/$1" bs=4M iflag=direct status=none | /usr/bin/cmp -s -n "$bytes" - /dev/zero || method=failed
  echo $method >"/run/erased-$1"
  blockdev --rereadpt "/dev/$1" || true
}

# zero OFFSET LENGTH. Most solid-state disks can do that without writing.
step_zero() {
  /usr/bin/fallocate --punch-hole -o "$1" -l "$2" "/dev/$disk" 2>/dev/null ||
    /usr/bin/fallocate --zero-range -o "$1" -l "$2" "/dev/$disk"
}

# zstd checks each piece against the checksum that the agent gave it.
unpack_at() {
  /usr/bin/zstd -dcq --no-asyncio |
    dd "of=/dev/$disk" bs=1M "seek=$1" iflag=fullblock oflag=direct conv=notrunc status=none
}

# Only a piece that fails on its way is kept in a file, which tells the network's faults from the others.
write_piece() {
  local file="/run/piece-$1"
  { ask "$2" - | unpack_at "$1"; } 2>/dev/null && return
  for _ in 1 2; do
    fetch "$2" "$file"
    if unpack_at "$1" <"$file"; then
      rm "$file"
      return
    fi
  done
  /usr/bin/zstd -tq "$file" || fail "the image is corrupt at $1 MiB"
  fail "the disk cannot be written at $1 MiB"
}

# piece MIB PATH. Two run at a time, so that the network and the disk are both busy.
step_piece() {
  [ -z "$older" ] || wait "$older"
  write_piece "$1" "$2" &
  older=$newer newer=$!
}

# checked_piece MIB PATH SHA256 BYTES: for a running node, which writes one at a time and reads it back.
step_checked_piece() {
  fetch "$2" /run/piece
  has_digest /run/piece "$3" || { fetch "$2" /run/piece && has_digest /run/piece "$3"; } || fail "the image is corrupt at $1 MiB"
  unpack_at "$1" </run/piece || fail "the disk cannot be written at $1 MiB"
  dd "if=/dev/$disk" bs=1M "skip=$1" "count=$4" iflag=direct,count_bytes status=none |
    { /usr/bin/zstd -dcq --no-asyncio /run/piece | /usr/bin/cmp -s - /proc/self/fd/4; } 4<&0 ||
    fail "the disk reads back wrong data at $1 MiB"
  rm /run/piece
}

step_flush() {
  for piece in $older $newer; do wait "$piece"; done
  older='' newer=''
  sync "/dev/$disk"
}

# Reports the partitions and which of these files they have, and carries out the answer.
step_look() {
  blockdev --rereadpt "/dev/$disk"
  printf '%s\n' "$@" >/run/wanted
  sh /installer/report.sh partitions "$disk" >/run/report 2>/dev/null
  fetch "$job/partitions" /run/further --post-file /run/report
  obey /run/further
}

# clock SECONDS: since 1970. The real-time clock holds UTC, if the box has one.
step_clock() {
  date -u -s "@$1" >/dev/null
  hwclock -u -w || true
}

# sfdisk also moves a GPT's backup to the disk's end.
edit_table() {
  /usr/sbin/sfdisk -q --no-reread --no-tell-kernel "$@" >&2
  blockdev --rereadpt "/dev/$disk"
}

# grow NUMBER: as far as the free space after the partition goes.
step_grow() { echo ', +' | edit_table -N "$1" "/dev/$disk"; }

# partition NUMBER FIELDS: makes it, or changes those fields of it. They are written as sfdisk wants them.
step_partition() { echo "$2" | edit_table -N "$1" "/dev/$disk"; }

step_drop_partition() { edit_table --delete "/dev/$disk" "$1"; }

step_disk_id() { edit_table --disk-id "/dev/$disk" "$1"; }

# partition_id NUMBER UUID
step_partition_id() { edit_table --part-uuid "/dev/$disk" "$1" "$2"; }

# volume_id PARTITION TYPE UUID [LABEL]: gives a file system a new UUID, or makes swap anew.
step_volume_id() {
  case $2 in
    swap) /usr/sbin/mkswap -q -U "$3" -L "$4" "/dev/$1" ;;
    vfat) /usr/sbin/fatlabel -i "/dev/$1" "${3%-*}${3#*-}" ;;
    xfs)
      # Only a mount replays the log.
      mount_volume "$1" xfs /target && umount /target
      /usr/sbin/xfs_db -x -c "uuid $3" "/dev/$1"
      ;;
    *)
      # 1 means that it has mended something.
      /usr/sbin/e2fsck -fp "/dev/$1" || [ $? = 1 ]
      /usr/sbin/tune2fs -f -U "$3" "/dev/$1"
      ;;
  esac </dev/null >&2
  [ "$(/usr/sbin/blkid -p -o value -s UUID "/dev/$1")" = "$3" ] || fail "$1 did not take its new UUID"
}

# put PARTITION TYPE PATH [BASE64]: writes a file of a partition that is not mounted. It keeps its owner and mode.
step_put() {
  mount_volume "$1" "$2" /target
  printf %s "$4" | base64 -d >"/target$3"
  umount /target
}

# Grows a mounted file system to fill its partition.
fill() {
  case $2 in
    xfs) /usr/sbin/xfs_growfs "$3" ;;
    ext[34]) /usr/sbin/resize2fs "/dev/$1" ;;
  esac >&2
}

# mount PARTITION TYPE: mounts the root file system.
step_mount() {
  mount_volume "$1" "$2" /target
  fill "$1" "$2" /target
  mounts="/target/run /target/dev /target/proc /target/sys /target"
  mkdir -p /target/run /target/dev /target/proc /target/sys
  mount -t tmpfs tmpfs /target/run
  mount -t devtmpfs devtmpfs /target/dev
  mount -t proc proc /target/proc
  mount -t sysfs sysfs /target/sys
  cp /bin/busybox /target/run/
}

# mount_at PARTITION TYPE PATH: mounts a further one, within the root.
step_mount_at() {
  local folder
  inside mkdir -p "$3"
  folder=/target$(inside realpath "$3")
  mount_volume "$1" "$2" "$folder"
  mounts="/dev/$1 $mounts"
  fill "$1" "$2" "$folder"
}

# grub PROGRAM: has the image's own grub-install write the BIOS loader again.
step_grub() {
  PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot /target "$1" --target=i386-pc "/dev/$disk" >&2
}

# write PATH MODE [BASE64]
step_write() {
  file=$(place "$1")
  (umask 077 && printf %s "$3" | base64 -d >"$file")
  set_mode "$2" "$file"
}

# download PATH MODE SOURCE SHA256
step_download() {
  file=$(place "$1")
  fetch "$job/$3" "$file"
  has_digest "$file" "$4" || fail "$1 does not match its digest"
  set_mode "$2" "$file"
}

# unpack FOLDER SOURCE SHA256: a tar archive.
step_unpack() {
  step_download "$1/pxelet.tar" 0600 "$2" "$3"
  inside tar -x -f "$1/pxelet.tar" -C "$1"
  rm "$file"
}

step_link() {
  file=$(place "$1")
  ln -s -- "$2" "$file"
}

# A node keeps the keys that it has.
step_host_keys() {
  inside mkdir -p /etc/ssh
  inside find /etc/ssh -name 'ssh_host_*' -exec /run/busybox rm {} +
  [ -z "$node" ] || step_carry '/etc/ssh/ssh_host_*'
  chroot /target /usr/bin/ssh-keygen -A >&2
}

efi() { /usr/bin/efibootmgr "$@"; }
our_entries() { efi | sed -n 's/^Boot\([0-9A-F]\{4\}\).\? pxelet\(\t.*\)\?$/\1/p'; }

# The UEFI entry that starts the installer from the network. A node and the stick have it in a file.
netboot_entry() { cat /etc/netboot 2>/dev/null || efi 2>/dev/null | sed -n 's/^BootCurrent: //p' || true; }

# node_service FOLDER SHA256: its programs and scripts.
step_node_service() {
  local folder
  folder=$(dirname "$(place "$1/tools")")
  fetch_public "$2" "$folder/tools"
  /usr/bin/zstd -dcq "$folder/tools" | tar -x -C "$folder"
  rm "$folder/tools"
  netboot_entry >"$folder/etc/netboot"
}

step_unmount() {
  for mount in $mounts; do umount "$mount"; done
}

# order_boot ENTRY: that entry comes first, and the disk's second. The next start is from the disk.
order_boot() {
  order=$({ echo "$1" && our_entries && efi | sed -n 's/^BootOrder: //p' | tr , '\n'; } |
    awk 'NF && !seen[$0]++' | paste -sd,) || return 0
  efi -q -o "$order" -n "$(our_entries)" || true
}

# boot_entry NUMBER LOADER
step_boot_entry() {
  # No failure here fails the install: firmware that takes no entry still finds the disk's default loader.
  for entry in $(our_entries); do efi -q -b "$entry" -B || return 0; done
  efi -q --create-only -d "/dev/$disk" -p "$1" -l "$2" -L pxelet || return 0
  order_boot "$(netboot_entry)"
}

obey() {
  local tab line
  tab=$(printf '\t')
  while IFS= read -r line <&3; do
    set -f
    IFS=$tab
    # shellcheck disable=SC2086
    set -- $line
    unset IFS
    set +f
    step=step_$1
    shift
    case $step in *[!a-z_]*) fail 'the agent sent an invalid step name' ;; esac
    "$step" "$@"
  done 3<"$1"
}

# A piece must not still be on its way to the disk when the next attempt begins.
trap wait EXIT
obey "$1"
