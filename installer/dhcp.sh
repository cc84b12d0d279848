#!/bin/sh
# udhcpc calls this with each lease, which it describes in the environment.
# shellcheck shell=dash disable=SC2154
case $1 in
  bound | renew)
    [ "$ip" = "$(cat /run/address)" ] || ip address flush dev "$interface"
    ip address add "$ip/$mask" dev "$interface"
    [ -z "$router" ] || ip route replace default via "${router%% *}"
    echo "$ip" >/run/address
    ;;
esac
