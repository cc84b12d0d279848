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
    k3s: { path: k3s/k3s }
    images: { path: k3s/k3s-airgap-images-amd64.tar.zst }
  vars:
    disk: /dev/sda
    rootPartition: /dev/sda1
  k3s:
    server: https://192.0.2.2:6443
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
      wget -qO /tmp/k3s.sh '{{ urls.base }}k3s.sh'
      sh /tmp/k3s.sh /mnt
      umount /mnt
    k3s.yaml: |
      server: {{ k3s.server | json }}
      token: {{ k3s.token | json }}
      node-name: {{ machine.name | json }}
    k3s-agent.service: |
      [Unit]
      Wants=network-online.target
      After=network-online.target
      [Service]
      Type=notify
      ExecStart=/usr/local/bin/k3s agent
      Delegate=yes
      KillMode=process
      TimeoutStartSec=0
      Restart=always
      RestartSec=5
      [Install]
      WantedBy=multi-user.target
    k3s.sh: |
      # Installs the k3s agent in the system at $1, with no uplink.
      set -eu
      cd "$1"
      mkdir -p etc/rancher/k3s var/lib/rancher/k3s/agent/images
      wget -qO usr/local/bin/k3s '{{ urls.assets.k3s }}'
      chmod 755 usr/local/bin/k3s
      wget -qO var/lib/rancher/k3s/agent/images/k3s.tar.zst '{{ urls.assets.images }}'
      (umask 077 && wget -qO etc/rancher/k3s/config.yaml '{{ urls.base }}k3s.yaml')
      wget -qO etc/systemd/system/k3s-agent.service '{{ urls.base }}k3s-agent.service'
      chroot . systemctl enable k3s-agent.service
  machines:
    - name: node-3
      macs: ['52:54:00:12:34:03']
