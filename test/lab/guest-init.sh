#!/bin/busybox sh
# The guest's only process. It says how it was started, then runs the script that guest.run= names.
export PATH=/bin
for applet in $(/bin/busybox --list); do /bin/busybox ln -s busybox "/bin/$applet"; done
mount -t proc proc /proc
mount -t devtmpfs dev /dev

say() { printf 'guest: %s\n' "$*"; }

# This busybox's wget cannot POST.
post() {
  rest=${1#http://}
  host=${rest%%/*}
  printf 'POST /%s HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' "${rest#*/}" "$host" |
    nc "${host%:*}" "${host#*:}" | head -n 1 | grep -q '^HTTP/1.1 2'
}

load() { for module in /modules/"$1"/*; do insmod "$module"; done; }

find_disk() {
  load disk
  until [ -b /dev/sda ]; do sleep 1; done
}

# The serial port sends the last line only while the kernel still runs.
say_last() {
  say "$1"
  sleep 1
}

restart() {
  say_last 'restarting'
  reboot -f
}

echo
say "Linux $(uname -r) on $(uname -m)"
say "cmdline $(cat /proc/cmdline)"
if dmesg | grep -qi 'secure boot enabled'; then say 'Secure Boot is enabled'; fi

url=$(sed -n 's/.*guest\.run=\([^ ]*\).*/\1/p' /proc/cmdline)
if [ -n "$url" ]; then
  load net
  ip link set eth0 up
  udhcpc -i eth0 -q -n -t 20 -T 1 -s /bound >/dev/null 2>&1
  say "address $(ip -4 address show eth0 | awk '/inet/ { print $2 }')"
  wget -q -O /run.sh "$url" && . /run.sh
fi
say_last 'powering off'
poweroff -f
