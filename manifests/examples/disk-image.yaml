# Boots Debian Live, writes an image over vars.disk, and adds the k3s agent to it.
# The image is any system with systemd. docs/examples.md lists the files that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: disk-image
spec:
  boot:
    kernel: { path: debian-live/vmlinuz }
    initrds: [{ path: debian-live/initrd.img }]
    args:
      - boot=live components hostname={{ machine.name }}
      - fetch={{ urls.assets.root }}
      - live-config.hooks={{ urls.base }}install.sh
  assets:
    root: { path: debian-live/filesystem.squashfs }
    disk: { path: images/node.img.gz }
  vars:
    disk: /dev/sda
    rootPartition: /dev/sda1
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  files:
    install.sh: |
      #!/bin/bash
      if wget -qO /tmp/write.sh '{{ urls.base }}write.sh' && bash /tmp/write.sh >/tmp/write.log 2>&1; then
        wget -qO- --post-data= '{{ urls.done }}'
        reboot --force
      else
        wget -qO- --post-data="$(tail -n 20 /tmp/write.log)" '{{ urls.failed }}'
      fi
    write.sh: |
      set -euo pipefail
      [ -b '{{ vars.disk }}' ] || { echo '{{ vars.disk }} is not a disk'; exit 1; }
      wget -qO- '{{ urls.assets.disk }}' | gunzip | dd of='{{ vars.disk }}' bs=4M conv=fsync
      udevadm settle
      blockdev --rereadpt '{{ vars.disk }}'
      udevadm settle
      mount '{{ vars.rootPartition }}' /mnt
      echo '{{ machine.name }}' >/mnt/etc/hostname
      wget -qO /tmp/k3s.sh '{{ urls.k3sInstall }}'
      sh /tmp/k3s.sh /mnt
      umount /mnt
  machines:
    - name: node-3
      macs: ['52:54:00:12:34:03']
