# The AB layout of the disk $main: its state, its two partition tables, and the steps that fill and switch a slot.
# docs/upgrades.md describes the layout. The state is one sector, which GRUB reads as the file /grubenv:
#
#   state=ok    the slot `good` starts
#   state=try   the other slot's table is in place, and that slot starts once
#   state=undo  it has had its start, or a table is half written, so the table of `good` must be put back
#
# `a` and `b` hold the label of the whole system in each slot. While `failed` names an attempt, the spare is not whole.
# shellcheck shell=dash disable=SC2154,SC2034

BOOT=120 SPARE=121 DATA=122
BOOT_MIB=256
# In blocks of 4 KiB from the disk's start. The state's is the cluster that Linux gives the boot partition's first file.
BIOS_BLOCK=8 TABLE_BLOCK=128 TABLE_BLOCKS=4 FAILURE_BLOCK=136 STATE_BLOCK=296

# Both pass by the page cache, which GRUB's writes and those through a partition do not reach.
read_blocks() { dd "if=/dev/$main" bs=4096 "skip=$1" "count=${2:-1}" iflag=direct status=none; }
write_blocks() { dd "of=/dev/$main" bs=4096 "seek=$1" "count=${2:-1}" iflag=fullblock oflag=direct conv=sync,notrunc,fsync status=none; }

states() { read_blocks $STATE_BLOCK | grep -a '^[a-z_]*='; }
state() { states | sed -n "s/^$1=//p"; }

# set_state KEY=VALUE...: a disk writes one sector whole or not at all.
set_state() {
  local text
  text=$(states) || fail 'the slot state cannot be read from the disk'
  text=$(printf '%s\n' '# GRUB Environment Block' "$@" "$text" | awk -F= '!seen[$1]++')
  [ ${#text} -lt 511 ] || fail 'the slot state does not fit its sector'
  printf "%s\n%$((511 - ${#text}))s" "$text" '' | sed '$s/ /#/g' | write_blocks $STATE_BLOCK
}

other_than() { if [ "$1" = a ]; then echo b; else echo a; fi; }
partition() { case $main in *[0-9]) echo "${main}p$1" ;; *) echo "$main$1" ;; esac }
table_block() { if [ "$1" = a ]; then echo $TABLE_BLOCK; else echo $((TABLE_BLOCK + TABLE_BLOCKS)); fi; }

# start_of a|b|data: in MiB.
start_of() {
  case $1 in
    a) echo $((1 + BOOT_MIB)) ;;
    b) echo $((1 + BOOT_MIB + size)) ;;
    data) echo $((1 + BOOT_MIB + 2 * size)) ;;
  esac
}

# The slot that the running kernel sees as the spare partition.
spare_slot() {
  if [ "$(cat "/sys/class/block/$(partition $SPARE)/start")" = $(($(start_of a) * 2048)) ]; then echo a; else echo b; fi
}

# table_with SPARE: pxelet's own partitions, as a script for sfdisk.
table_with() {
  local data_mib=$(($(cat "/sys/block/$main/size") / 2048 - $(start_of data) - 1))
  cat <<END
label: gpt
label-id: ${id}00
first-lba: 2048
p$BOOT: start=1MiB, size=${BOOT_MIB}MiB, type=uefi, uuid=${id}01, name=pxelet-boot
p$SPARE: start=$(start_of "$1")MiB, size=${size}MiB, type=8DA63339-0007-60C0-C436-083AC8230908, uuid=${id}02, name=pxelet-spare
p$DATA: start=$(start_of data)MiB, size=${data_mib}MiB, type=linux, uuid=${id}03, name=pxelet-data
END
}

write_table() { /usr/sbin/sfdisk -q --no-reread --no-tell-kernel --wipe never --wipe-partitions never "/dev/$main" >&2; }

# keep_table SLOT FILE
keep_table() {
  [ "$(stat -c %s "$2")" -lt $((TABLE_BLOCKS * 4096)) ] || fail 'the image has too many partitions'
  truncate -s $((TABLE_BLOCKS * 4096)) "$2"
  write_blocks "$(table_block "$1")" $TABLE_BLOCKS <"$2"
}

# patch BYTE COUNT: replaces bytes within one block.
patch() {
  read_blocks $(($1 / 4096)) >/run/block
  dd of=/run/block bs=1 seek=$(($1 % 4096)) "count=$2" conv=notrunc status=none
  write_blocks $(($1 / 4096)) </run/block
}

# Multiboot does not load the error-correcting code behind the image's GRUB core, so its length must read as 0.
mend_core() {
  local core
  core=$(/usr/sbin/sfdisk -d "/dev/$main" | sed -n 's/.*start= *\([0-9]*\),.*type=21686148-.*/\1/p' | sed -n 1p)
  [ -z "$core" ] || patch $((core * 512 + 0x210)) 4 </dev/zero
}

# show_slot SLOT: puts its partitions into the disk's table.
show_slot() {
  read_blocks "$(table_block "$1")" $TABLE_BLOCKS | tr -d '\0' >/run/table
  write_table </run/table
  mend_core
}

# The running system may have grown a partition, so its table is saved anew.
switch_slot() {
  local good
  good=$(state good)
  /usr/sbin/sfdisk -d "/dev/$main" >/run/table
  keep_table "$good" /run/table
  set_state state=undo
  show_slot "$(other_than "$good")"
  set_state state=try
}

undo_switch() {
  show_slot "$(state good)"
  step_bios_boot
  set_state state=ok
}

# slots ID MIB: lays out a blank disk, with the slot a as its spare.
step_slots() {
  id=$1 size=$2
  write_blocks 0 </dev/zero
  table_with a | write_table
  blockdev --rereadpt "/dev/$main"
  /usr/sbin/mkfs.fat -F 16 -s 16 -R 16 -r 512 -n PXELET "/dev/$(partition $BOOT)" >/dev/null 2>&1
  mount -t vfat "/dev/$(partition $BOOT)" /target
  printf 'id=%-508s\n' "$id" >/target/grubenv
  umount /target
  states | grep -q "$id" || fail 'grubenv is not at the expected sector of the boot partition'
  set_state state=ok good=b "id=$id" "size=$size"
  # Without the features that an older kernel or fsck would refuse.
  /usr/sbin/mke2fs -qF -t ext4 -b 4096 -m 1 -L pxelet-data -E nodiscard \
    -O has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize "/dev/$(partition $DATA)" >&2
}

# boot_files NAME EFI_SUFFIX KERNEL INITRD SHIM GRUB: by their digests. The installer among them carries out a fallback.
step_boot_files() {
  local folder="/target/installer/$1" name
  mount -t vfat "/dev/$(partition $BOOT)" /target
  name=$(state installer)
  if [ "$name" != "$1" ]; then
    for old in /target/installer/*; do [ "${old##*/}" = "$name" ] || rm -rf "$old"; done
    mkdir -p "$folder" /target/EFI/BOOT /target/grub
    fetch_public "$3" "$folder/kernel"
    fetch_public "$4" "$folder/initrd"
    fetch_public "$5" "$folder/shim"
    fetch_public "$6" "$folder/grub"
    cp /installer/slots.cfg "$folder/config"
    # Each file is whole on the disk before it takes the old one's name.
    sync -f /target
    mv "$folder/config" /target/grub/grub.cfg
    mv "$folder/grub" "/target/EFI/BOOT/grub$2.efi"
    mv "$folder/shim" "/target/EFI/BOOT/BOOT$(echo "$2" | tr '[:lower:]' '[:upper:]').EFI"
    sync -f /target
    set_state "installer=$1"
  fi
  sbat_of /target/EFI/BOOT/* >/run/sbat
  umount /target
}

# Has a BIOS start pxelet's GRUB. The image's own grub-install takes the MBR whenever it runs.
step_bios_boot() {
  local code=/usr/lib/pxelet/bios
  [ -e $code/core.img ] || return 0
  [ "$(read_blocks 0 | dd bs=440 count=1 iflag=fullblock status=none | md5sum)" != "$(md5sum <$code/boot.img)" ] || return 0
  mend_core
  write_blocks $BIOS_BLOCK $((TABLE_BLOCK - BIOS_BLOCK)) <$code/core.img
  patch 0 440 <$code/boot.img
}

detach_spare() {
  [ ! -e /run/loop ] || losetup -d "$(cat /run/loop)" || true
  rm -f /run/loop
}

# GRUB would find a table within the spare partition, and there a second file system with its root's UUID.
hide_spare() {
  local device
  device=/dev/$(partition $SPARE)
  dd if=/dev/zero "of=$device" count=34 conv=notrunc,fsync status=none
  dd if=/dev/zero "of=$device" count=1 seek=$(($(state size) * 2048 - 1)) conv=notrunc,fsync status=none
}

# The steps after it write the spare slot. They treat it as a disk of its own.
step_spare() {
  id=$(state id) size=$(state size) spare=$(spare_slot)
  [ "$(state state) $(state good)" = "ok $(other_than "$spare")" ] || fail 'the spare slot cannot be written during a trial'
  detach_spare
  [ -z "$node" ] || step_bios_boot
  set_state "$spare=" failed=
  disk=$(partition $SPARE)
}

# Shows the kernel the partitions within the spare slot.
step_attach() {
  host modprobe -q loop || true
  losetup -f >/run/loop
  losetup -P "$(cat /run/loop)" "/dev/$disk"
  disk=$(basename "$(cat /run/loop)")
}

# hide_loader PARTITION PATH NEW_PATH: firmware that has lost its boot entries must not start the image directly.
step_hide_loader() {
  mount -t vfat "/dev/$1" /target
  mv "/target$2" "/target$3"
  umount /target
}

# seal LABEL BIOS_PARTITION,ESP,LOADER: from here on the spare slot holds a whole system.
step_seal() {
  sync "/dev/$disk"
  table_with "$(other_than "$spare")" >/run/table
  /usr/sbin/sfdisk -d "/dev/$disk" | awk -v shift=$(($(start_of "$spare") * 2048)) '
    match($0, /start= *[0-9]+/) {
      start = substr($0, RSTART + 6, RLENGTH - 6) + shift
      printf "%sstart=%.0f%s\n", substr($0, 1, RSTART - 1), start, substr($0, RSTART + RLENGTH)
    }' >>/run/table
  keep_table "$spare" /run/table
  detach_spare
  hide_spare
  disk=$main
  set_state "$spare=$1" "start_$spare=$2"
}

# The first system needs no trial.
step_first_slot() {
  show_slot "$spare"
  set_state "good=$spare"
  blockdev --rereadpt "/dev/$main"
}
